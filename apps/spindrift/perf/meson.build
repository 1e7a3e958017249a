perf_sources = files(
  'adapter.cpp', 'client.cpp', 'context.cpp', 'ethdev_backend.cpp', 'fabric_backend.cpp',
  'line_reader.cpp', 'perf.cpp', 'prompt.cpp', 'protocol.cpp', 'raw_traffic.cpp', 'report.cpp',
  'run.cpp', 'settings.cpp', 'storage_traffic.cpp', 'traffic.cpp', 'verbs_traffic.cpp',
)
