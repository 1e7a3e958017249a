# What the program and the engine's library both have.
node_archive = static_library('node',
  'config/algorithm_choice.cpp', 'config/config.cpp', 'config/config_check.cpp',
  'config/config_keys.cpp', 'config/options.cpp', 'config/tenant_keys.cpp', 'config/toml_file.cpp',
  'config/toml_nesting.cpp', 'config/values.cpp', 'handover.cpp',
  'in_process/hosted_directory.cpp', 'lab.cpp', 'links.cpp', 'node.cpp', 'tenants.cpp',
  dependencies: [socket_port, toml],
)
node = declare_dependency(link_with: node_archive, dependencies: socket_port)

shared_module('spindrift-engine',
  'in_process/hosted_engine.cpp', 'in_process/hosted_interfaces.cpp', 'in_process/hosted_lab.cpp',
  link_args: [private_dpdk, '-Wl,--no-undefined,-z,nodelete,--wrap=openlog',
              '-Wl,--version-script=' + meson.current_source_dir() / 'in_process/engine-exports.map'],
  link_depends: 'in_process/engine-exports.map',
  dependencies: node,
  install: true,
  install_dir: private_libdir,
)
