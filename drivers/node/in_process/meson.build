shared_module('spindrift-engine', 'backends.cpp', 'engine.cpp',
  link_args: [private_dpdk, '-Wl,--no-undefined,-z,nodelete,--wrap=openlog',
              '-Wl,--version-script=' + meson.current_source_dir() / 'engine-exports.map'],
  link_depends: 'engine-exports.map',
  # DPDK's list names the shared OpenSSL, so it has to follow the private one.
  dependencies: [needs, private_openssl, declare_dependency(link_args: under_private_dpdk)],
  install: true,
  install_dir: private_libdir,
)
