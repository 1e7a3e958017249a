sources = files(
  'connection.cpp', 'early_requests.cpp', 'identifier.cpp', 'manager.cpp', 'neighbour_wait.cpp',
  'ports.cpp', 'queue_pair_attributes.cpp',
)
external = [verbs_headers]
