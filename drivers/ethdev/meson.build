# Only this directory sees DPDK's headers and compiler flags.
dpdk = [dependency('libdpdk', include_type: 'system'), cpp.find_library('rte_net_ring')]

ethdev = declare_dependency(
  include_directories: driver_includes,
  dependencies: [lib['engine'], lib['fabric']],
  link_with: static_library('ethdev', 'eal.cpp', 'lab_network.cpp', 'mbuf_pool.cpp', 'port.cpp',
    include_directories: driver_includes,
    dependencies: [dpdk, fmt, lib['engine'], lib['fabric']],
  ),
)
