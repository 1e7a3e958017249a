# These are the settings of a library that goes into every process of a command.
preloaded = {
  'cpp_args': ['-fno-exceptions', '-fno-rtti'],
  'link_args': ['-Wl,-z,defs', '-Wl,-z,nodelete'],
  'install': true,
  'install_dir': private_libdir,
}

shim = shared_module('spindrift-shim', 'heap.cpp', 'kernel.cpp', 'mappings.cpp', 'paths.cpp',
  kwargs: preloaded, dependencies: [dl, needs])
