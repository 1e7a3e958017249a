sources = files('raw_socket_port.cpp', 'socket_queue.cpp', 'stray_receiver.cpp', 'xdp_queue.cpp')
internal = [dpdk_headers]
args = dpdk_args
