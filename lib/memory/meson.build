sources = files('client_memory.cpp', 'host_space.cpp', 'keys.cpp', 'own_space.cpp', 'transfers.cpp')
args = packet_path_args
