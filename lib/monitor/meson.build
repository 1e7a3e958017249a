sources = files(
  'capture.cpp', 'counter_board.cpp', 'failure_log.cpp', 'http_endpoint.cpp', 'metrics.cpp',
  'recorder.cpp', 'statistics.cpp', 'sysfs_tree.cpp', 'visitor.cpp',
)
external = [fmt, json, threads]
