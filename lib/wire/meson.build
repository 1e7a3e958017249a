sources = files(
  'address.cpp', 'channel_header.cpp', 'cm_message.cpp', 'crc.cpp', 'frame.cpp', 'greeting.cpp',
  'handshake.cpp', 'icrc.cpp', 'mad.cpp', 'opcode.cpp', 'record.cpp', 'run_builder.cpp',
  'sealed.cpp', 'segment.cpp', 'srd.cpp', 'steering.cpp', 'stretch.cpp', 'telemetry.cpp',
)
external = [isal]
args = packet_path_args
