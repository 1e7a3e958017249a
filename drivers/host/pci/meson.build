sources = files('courier.cpp', 'relay.cpp')
