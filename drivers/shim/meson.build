shim = shared_module('spindrift-shim', 'kernel.cpp', 'paths.cpp',
  include_directories: [driver_includes, lib_includes],
  cpp_args: ['-fno-exceptions', '-fno-rtti'],
  link_args: ['-Wl,-z,defs', '-Wl,-z,nodelete'],
  dependencies: dependency('dl'),
  install: true,
  install_dir: private_libdir,
)
