sources = files('packet_port.cpp')
internal = [dpdk_headers]
args = dpdk_args
