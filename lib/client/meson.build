sources = files('connection.cpp', 'queues.cpp')
args = packet_path_args
