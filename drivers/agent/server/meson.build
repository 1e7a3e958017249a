sources = files(
  'card.cpp', 'cm_channels.cpp', 'device_files.cpp', 'server.cpp', 'server_requests.cpp',
)
