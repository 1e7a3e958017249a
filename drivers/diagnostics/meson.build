sources = files(
  'capture_rings.cpp', 'counter_sampler.cpp', 'engine.cpp', 'path_survey.cpp', 'rdma_core.cpp',
)
internal = [dl]
