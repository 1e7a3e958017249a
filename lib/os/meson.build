sources = files(
  'descriptor.cpp', 'mapping.cpp', 'memory_map.cpp', 'poller.cpp', 'process.cpp', 'replacement.cpp',
  'scheduling.cpp', 'socket.cpp', 'tcp.cpp', 'temporary.cpp',
)
