sources = files(
  'application.cpp', 'card.cpp', 'experiment.cpp', 'heap_pool.cpp', 'memory.cpp', 'memory_guard.cpp',
  'memory_limits.cpp', 'offloads.cpp', 'plan.cpp', 'study.cpp', 'summary.cpp', 'workload.cpp',
  'world.cpp',
)
internal = [fmt, threads]
