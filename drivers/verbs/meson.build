# libibverbs appends "-rdmav34.so" to the name in RDMAV_DRIVERS. The provider registers itself from
# a constructor, so it exports nothing, and it brings its own C++ library into others' processes.
provider = shared_module('spindrift-rdmav34',
  'abi.cpp', 'arenas.cpp', 'context.cpp', 'mapped_memory.cpp', 'operations.cpp', 'queries.cpp',
  'queues.cpp',
  include_directories: driver_includes,
  cpp_args: '-DSPINDRIFT_VERSION="@0@"'.format(meson.project_version()),
  link_args: ['-static-libstdc++', '-Wl,-z,nodelete',
              '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  dependencies: [lib['queue'], verbs, threads, dependency('dl')],
  install: true,
  install_dir: private_libdir,
)
