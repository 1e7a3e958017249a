sources = files('exchange.cpp', 'key_store.cpp', 'troubles.cpp')
