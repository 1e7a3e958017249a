to_libraries = run_command(relative_path, get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true).stdout().strip()

# What the program and the engine's library both have.
common = static_library('common',
  'algorithm_choice.cpp', 'config.cpp', 'config_keys.cpp', 'hosted_directory.cpp', 'interfaces.cpp',
  'lab.cpp', 'options.cpp', 'tenant_keys.cpp', 'toml_file.cpp', 'values.cpp',
  dependencies: [ethdev_alone, toml],
)

subdir('perf')

# These two take no time to run, and would take long to optimise.
inspect = static_library('inspect',
  'inspect/capture.cpp', 'inspect/doctor.cpp', 'inspect/engine.cpp', 'inspect/path_survey.cpp',
  'inspect/peer_check.cpp', 'inspect/request.cpp', 'inspect/sample.cpp', 'inspect/stat.cpp',
  'inspect/terminal.cpp', 'inspect/top.cpp', 'inspect/views.cpp', 'statistics.cpp', 'table.cpp',
  override_options: ['optimization=1'],
  dependencies: [dl, ethdev_alone],
)
simulator = static_library('simulator',
  'simulator/json.cpp', 'simulator/plot.cpp', 'simulator/report.cpp', 'simulator/scenario_file.cpp',
  'simulator/scenario_check.cpp',
  'simulator/scenario_keys.cpp', 'simulator/simulator.cpp', 'simulator/table.cpp',
  override_options: ['optimization=1'],
  dependencies: [fmt, json, lib['sim'], tbb, toml],
)

spindrift = executable('spindrift',
  'child.cpp', 'command_line.cpp', 'config_check.cpp', 'daemon.cpp', 'environment.cpp', 'launch.cpp',
  'main.cpp', 'output_file.cpp', 'private_engine.cpp', 'service.cpp', 'stop_signals.cpp',
  'tenants.cpp', perf_sources,
  cpp_args: '-DSPINDRIFT_LIBRARIES="@0@"'.format(to_libraries),
  link_with: [simulator, inspect, common],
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
