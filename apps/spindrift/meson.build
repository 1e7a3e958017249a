subdir('perf')

# These two take no time to run, and would take long to optimise.
inspect = static_library('inspect',
  'inspect/capture.cpp', 'inspect/doctor.cpp', 'inspect/engine.cpp', 'inspect/path_survey.cpp',
  'inspect/peer_check.cpp', 'inspect/request.cpp', 'inspect/sample.cpp', 'inspect/stat.cpp',
  'inspect/terminal.cpp', 'inspect/top.cpp', 'inspect/views.cpp', 'table.cpp',
  override_options: ['optimization=1'],
  dependencies: [dl, needs],
)
simulator = static_library('simulator',
  'sim/json.cpp', 'sim/memory_guard.cpp', 'sim/memory_limits.cpp', 'sim/plot.cpp', 'sim/report.cpp',
  'sim/scenario_check.cpp', 'sim/scenario_file.cpp', 'sim/scenario_keys.cpp', 'sim/simulator.cpp',
  'sim/table.cpp',
  override_options: ['optimization=1'],
  dependencies: needs,
)

spindrift = executable('spindrift', 'command_line.cpp', 'main.cpp', perf_sources,
  link_with: [simulator, inspect],
  dependencies: [cli11, needs, shared_dpdk],
  install: true,
)
