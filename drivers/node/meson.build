sources = files(
  'config/algorithm_choice.cpp', 'config/config.cpp', 'config/config_change.cpp',
  'config/config_check.cpp', 'config/config_keys.cpp', 'config/key_choice.cpp', 'config/options.cpp',
  'config/owned_port_check.cpp', 'config/tenant_keys.cpp', 'detach.cpp',
  'handover.cpp', 'in_process_directory.cpp', 'interface_backend.cpp', 'lab.cpp', 'node.cpp',
  'ports.cpp', 'run_directory.cpp', 'service.cpp', 'statistics.cpp', 'stop_signals.cpp',
  'interface_reload.cpp', 'key_change.cpp', 'tap_change.cpp', 'tenant.cpp',
  'tenant_directory.cpp', 'tenants.cpp', 'agent_record.cpp', 'function_socket.cpp',
  'tenant_function.cpp',
)
