# These are the settings of a library that goes into every process of a command.
preloaded = {
  'cpp_args': ['-fno-exceptions', '-fno-rtti'],
  'link_args': ['-Wl,-z,defs', '-Wl,-z,nodelete'],
  'install': true,
  'install_dir': private_libdir,
}

first_glibc = host_machine.cpu_family() == 'x86_64' ? 'GLIBC_2.2.5' : 'GLIBC_2.17'
versions = configure_file(input: 'versions.map.in', output: 'versions.map',
                          configuration: {'first_glibc': first_glibc})
shim = shared_module('spindrift-shim',
  'glob.cpp', 'heap.cpp', 'kernel.cpp', 'libfabric.cpp',
  'listings.cpp', 'mappings.cpp', 'netlink.cpp', 'nldev.cpp',
  'overlay.cpp', 'paths.cpp', 'ucx.cpp', 'walks.cpp',
  link_depends: versions,
  dependencies: [dl, needs, declare_dependency(
    compile_args: '-DSPINDRIFT_FIRST_GLIBC="@0@"'.format(first_glibc),
    link_args: '-Wl,--version-script=' + meson.current_build_dir() / 'versions.map')],
  kwargs: preloaded,
)
