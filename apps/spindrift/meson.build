# From the installed program's directory to the installed libraries', whatever the prefix.
to_libraries = run_command('realpath', '--no-symlinks', '--canonicalize-missing',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true).stdout().strip()

spindrift = executable('spindrift',
  'child.cpp', 'command_line.cpp', 'config.cpp', 'config_check.cpp', 'config_keys.cpp', 'daemon.cpp',
  'environment.cpp', 'lab.cpp', 'launch.cpp', 'main.cpp', 'options.cpp', 'private_engine.cpp',
  'service.cpp', 'stat.cpp',
  cpp_args: '-DSPINDRIFT_LIBRARIES="@0@"'.format(to_libraries),
  dependencies: [cli11, ethdev, fmt, json, toml],
  install: true,
)
