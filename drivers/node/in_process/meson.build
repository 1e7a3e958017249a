shared_module('spindrift-engine', 'backends.cpp', 'engine.cpp', 'no_xdp.cpp',
  link_args: ['-Wl,--no-undefined,-z,nodelete,--wrap=openlog',
              '-Wl,--version-script=' + meson.current_source_dir() / 'engine-exports.map'],
  link_depends: 'engine-exports.map',
  dependencies: [needs, private_dpdk, private_openssl],
  install: true,
  install_dir: private_libdir,
)
