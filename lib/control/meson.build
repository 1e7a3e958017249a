sources = files(
  'client.cpp', 'cm_channels.cpp', 'cm_commands.cpp', 'event_stream.cpp', 'host.cpp',
  'identity.cpp', 'server.cpp', 'server_inspection.cpp', 'server_leases.cpp',
  'server_reload.cpp', 'server_requests.cpp', 'snapshot.cpp',
)
