sources = files('client_memory.cpp', 'keys.cpp', 'own_space.cpp')
args = packet_path_args
