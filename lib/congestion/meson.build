sources = files(
  'arguments.cpp', 'catalogue.cpp', 'dcqcn.cpp', 'dctcp.cpp', 'hpcc.cpp', 'nscc.cpp', 'plugin.cpp',
  'swift.cpp', 'timely.cpp', 'ufab.cpp',
)
args = packet_path_args

install_headers('spindrift_cc.h')
