shim = shared_module('spindrift-shim', 'kernel.cpp', 'paths.cpp', kwargs: preloaded, dependencies: dl)
