driver_includes = include_directories('.')
dl = dependency('dl')

# Of a library that goes into every process of a command.
preloaded = {
  'include_directories': [driver_includes, lib_includes],
  'cpp_args': ['-fno-exceptions', '-fno-rtti'],
  'link_args': ['-Wl,-z,defs', '-Wl,-z,nodelete'],
  'install': true,
  'install_dir': private_libdir,
}

subdir('efa')
subdir('ethdev')
subdir('net/socket')
subdir('node')
subdir('shim')
subdir('verbs')
