fuzz_sources = files('control_target.cpp', 'mailbox_target.cpp', 'party.cpp', 'rings_target.cpp',
                     'served_engine.cpp', 'served_host.cpp', 'vhost_target.cpp', 'wire_targets.cpp')

# See tools/fuzz. Other builds list it only for the linter's sake.
executable('fuzzer', 'main.cpp', fuzz_sources,
  include_directories: test_includes,
  link_args: '-fsanitize=fuzzer',
  dependencies: [fmt, folders['drivers/agent'], folders['lib/sim'], shared_dpdk, shared_openssl],
  build_by_default: false,
)
