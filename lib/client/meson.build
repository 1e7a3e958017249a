sources = files(
  'arenas.cpp', 'connecting.cpp', 'connection.cpp', 'explanation.cpp', 'objects.cpp',
  'pinned_arenas.cpp', 'pinner.cpp', 'private_arenas.cpp', 'queues.cpp', 'shared_arenas.cpp',
)
args = packet_path_args
