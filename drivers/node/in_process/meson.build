shared_module('spindrift-engine', 'backends.cpp', 'engine.cpp',
  link_args: [private_dpdk, '-Wl,--no-undefined,-z,nodelete,--wrap=openlog',
              '-Wl,--version-script=' + meson.current_source_dir() / 'engine-exports.map'],
  link_depends: 'engine-exports.map',
  dependencies: [needs, private_openssl],
  install: true,
  install_dir: private_libdir,
)
