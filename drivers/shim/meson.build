shim = shared_module('spindrift-shim', 'heap.cpp', 'kernel.cpp', 'mappings.cpp', 'paths.cpp',
  kwargs: preloaded, dependencies: dl)
