sources = files(
  'child.cpp', 'daemon.cpp', 'engine_keys.cpp', 'environment.cpp', 'interface_engine.cpp', 'keeper.cpp', 'launch.cpp',
  'library_defaults.cpp', 'output_file.cpp', 'private_engine.cpp', 'reload.cpp', 'usage_report.cpp',
)
args = ['-DSPINDRIFT_LIBRARIES="@0@"'.format(
  run_command(relative_path, get_option('prefix') / get_option('bindir'),
              get_option('prefix') / private_libdir, check: true).stdout().strip())]
