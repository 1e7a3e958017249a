sources = files(
  'claims.cpp', 'fabric.cpp', 'pcap_writer.cpp', 'switches.cpp', 'topology.cpp', 'trunk.cpp',
)
args = packet_path_args
