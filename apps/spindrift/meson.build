# From the installed program's directory to the installed libraries', whatever the prefix.
to_libraries = run_command('realpath', '--no-symlinks', '--canonicalize-missing',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true).stdout().strip()

lab = static_library('lab', 'hosted_directory.cpp', 'lab.cpp', 'options.cpp',
  include_directories: driver_includes,
  dependencies: lib['control'],
)

subdir('perf')

spindrift = executable('spindrift',
  'child.cpp', 'command_line.cpp', 'config.cpp', 'config_check.cpp', 'config_keys.cpp', 'daemon.cpp',
  'environment.cpp', 'launch.cpp', 'main.cpp', 'private_engine.cpp', 'service.cpp', 'stat.cpp',
  perf_sources,
  cpp_args: '-DSPINDRIFT_LIBRARIES="@0@"'.format(to_libraries),
  link_with: lab,
  dependencies: [cli11, ethdev, fmt, json, toml],
  install: true,
)

shared_module('spindrift-engine', 'hosted_lab.cpp',
  include_directories: driver_includes,
  link_with: [lab, lab_ports],
  link_args: [private_dpdk, '-Wl,--no-undefined,-z,nodelete,--wrap=openlog',
              '-Wl,--version-script=' + meson.current_source_dir() / 'engine-exports.map'],
  link_depends: 'engine-exports.map',
  dependencies: lib['control'],
  install: true,
  install_dir: private_libdir,
)
