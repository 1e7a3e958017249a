sources = files(
  'connection.cpp', 'identifier.cpp', 'manager.cpp', 'ports.cpp', 'queue_pair_attributes.cpp',
)
external = [verbs_headers]
