sources = files(
  'association.cpp', 'associations.cpp', 'encapsulation.cpp', 'key_epoch.cpp',
  'next_hops.cpp', 'port_queue.cpp', 'route_resolver.cpp', 'run_view.cpp',
)
external = [verbs_headers]
args = packet_path_args
