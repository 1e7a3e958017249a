# From the installed program's directory to the installed libraries', whatever the prefix.
to_libraries = run_command('realpath', '--no-symlinks', '--canonicalize-missing',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true).stdout().strip()

# What the program and the engine's library both have.
common = static_library('common',
  'config.cpp', 'config_keys.cpp', 'hosted_directory.cpp', 'interfaces.cpp', 'lab.cpp', 'options.cpp',
  dependencies: [ethdev_alone, toml],
)

subdir('perf')

spindrift = executable('spindrift',
  'child.cpp', 'command_line.cpp', 'config_check.cpp', 'daemon.cpp', 'environment.cpp', 'launch.cpp',
  'main.cpp', 'private_engine.cpp', 'service.cpp', 'stat.cpp',
  perf_sources,
  cpp_args: '-DSPINDRIFT_LIBRARIES="@0@"'.format(to_libraries),
  link_with: common,
  dependencies: [cli11, ethdev_alone, shared_dpdk],
  install: true,
)

shared_module('spindrift-engine', 'hosted_engine.cpp', 'hosted_interfaces.cpp', 'hosted_lab.cpp',
  link_with: common,
  link_args: [private_dpdk, '-Wl,--no-undefined,-z,nodelete,--wrap=openlog',
              '-Wl,--version-script=' + meson.current_source_dir() / 'engine-exports.map'],
  link_depends: 'engine-exports.map',
  dependencies: ethdev_alone,
  install: true,
  install_dir: private_libdir,
)
