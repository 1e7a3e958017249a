sources = files('address_space.cpp', 'process_files.cpp', 'process_space.cpp')
args = packet_path_args
