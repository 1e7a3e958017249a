sources = files('raw_socket_port.cpp', 'socket_queue.cpp', 'xdp_queue.cpp')
internal = [dpdk_headers]
args = dpdk_args
