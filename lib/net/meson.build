sources = files(
  'encapsulation.cpp', 'next_hops.cpp', 'port_queue.cpp', 'route_resolver.cpp', 'run_view.cpp',
)
external = [verbs_headers]
args = packet_path_args
