efa = shared_module('spindrift-efa', 'efadv.cpp', kwargs: preloaded, dependencies: [dl, needs])
