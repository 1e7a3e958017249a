sources = files(
  'attachment.cpp', 'diagnoser.cpp', 'host_troubles.cpp', 'interfaces.cpp', 'kernel_resolver.cpp',
  'kernel_resolver_link.cpp', 'neighbour_search.cpp', 'netlink.cpp', 'netlink_monitor.cpp',
  'path_mtu.cpp', 'pause_frames.cpp', 'reachability.cpp', 'roce_adapters.cpp', 'routes.cpp',
  'sockets.cpp', 'topology.cpp',
)
external = [mnl]
