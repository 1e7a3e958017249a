sources = files(
  'application.cpp', 'experiment.cpp', 'heap_pool.cpp', 'memory.cpp', 'offloads.cpp', 'plan.cpp',
  'summary.cpp', 'workload.cpp', 'world.cpp',
)
