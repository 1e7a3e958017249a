sources = files(
  'diagnoser.cpp', 'interfaces.cpp', 'kernel_resolver.cpp', 'netlink.cpp', 'netlink_monitor.cpp',
  'neighbour_search.cpp', 'path_mtu.cpp', 'pause_frames.cpp', 'routes.cpp', 'sockets.cpp',
)
external = [mnl]
