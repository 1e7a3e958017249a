socket_port_archive = static_library('socket-port',
  'listener.cpp', 'receiver.cpp', 'sender.cpp', 'socket_link.cpp', 'source_ports.cpp',
  cpp_args: packet_path_args,
  dependencies: ethdev_alone,
)
socket_port = declare_dependency(link_with: socket_port_archive, dependencies: ethdev_alone)
