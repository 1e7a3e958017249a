to_libraries = run_command(relative_path, get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true).stdout().strip()

subdir('perf')

# These two take no time to run, and would take long to optimise.
inspect = static_library('inspect',
  'inspect/capture.cpp', 'inspect/doctor.cpp', 'inspect/engine.cpp', 'inspect/path_survey.cpp',
  'inspect/peer_check.cpp', 'inspect/request.cpp', 'inspect/sample.cpp', 'inspect/stat.cpp',
  'inspect/terminal.cpp', 'inspect/top.cpp', 'inspect/views.cpp', 'statistics.cpp', 'table.cpp',
  override_options: ['optimization=1'],
  dependencies: [dl, node],
)
simulator = static_library('simulator',
  'simulator/json.cpp', 'simulator/plot.cpp', 'simulator/report.cpp', 'simulator/scenario_file.cpp',
  'simulator/memory_guard.cpp', 'simulator/memory_limits.cpp', 'simulator/scenario_check.cpp',
  'simulator/scenario_keys.cpp', 'simulator/simulator.cpp', 'simulator/table.cpp',
  override_options: ['optimization=1'],
  dependencies: [fmt, json, lib['sim'], node, threads, toml],
)

spindrift = executable('spindrift',
  'child.cpp', 'command_line.cpp', 'daemon.cpp', 'detach.cpp', 'environment.cpp',
  'interface_engine.cpp', 'keeper.cpp', 'launch.cpp', 'main.cpp', 'output_file.cpp',
  'private_engine.cpp', 'service.cpp', 'stop_signals.cpp', perf_sources,
  cpp_args: '-DSPINDRIFT_LIBRARIES="@0@"'.format(to_libraries),
  link_with: [simulator, inspect],
  dependencies: [cli11, node, shared_dpdk],
  install: true,
)
