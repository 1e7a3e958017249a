sources = files('lab_ports.cpp')
internal = [dpdk_headers]
args = dpdk_args
