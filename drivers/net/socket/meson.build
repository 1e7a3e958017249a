sources = files(
  'listener.cpp', 'receiver.cpp', 'sender.cpp', 'socket_port.cpp', 'source_ports.cpp',
)
args = packet_path_args
