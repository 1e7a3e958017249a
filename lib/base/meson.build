sources = files('quantity.cpp', 'text.cpp', 'timer.cpp')
args = packet_path_args
