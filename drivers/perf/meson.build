sources = files(
  'adapter.cpp', 'context.cpp', 'ethdev_backend.cpp', 'fabric_backend.cpp', 'line_reader.cpp',
  'protocol.cpp', 'raw_traffic.cpp', 'roles.cpp', 'run.cpp', 'settings.cpp', 'storage_traffic.cpp',
  'traffic.cpp', 'verbs_traffic.cpp',
)
