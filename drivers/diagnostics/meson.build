sources = files(
  'capture_rings.cpp', 'counter_sampler.cpp', 'engine.cpp', 'host_facts.cpp', 'path_survey.cpp',
  'rdma_core.cpp', 'self_test.cpp',
)
internal = [dl, dpdk_headers]
