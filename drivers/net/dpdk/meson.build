# Only the ports see DPDK's headers and compiler flags.
dpdk = [dependency('libdpdk', include_type: 'system'), cpp.find_library('rte_net_ring')]

# These buses have to be there before DPDK starts, to be kept from taking any device.
early_buses = []
foreach bus : ['rte_bus_auxiliary', 'rte_bus_vmbus']
  if cpp.find_library(bus, required: false).found()
    early_buses += '-Wl,--push-state,--no-as-needed,-l@0@,--pop-state'.format(bus)
  endif
endforeach

# ThreadSanitizer does not understand DPDK's own inline synchronisation, and is told its effect.
hidden_from_sanitizer = []
if get_option('b_sanitize') == 'thread'
  hidden_from_sanitizer = ['-fno-sanitize=thread', '-DSPINDRIFT_THREAD_SANITIZER']
endif

dpdk_headers = dpdk[0].partial_dependency(compile_args: true, includes: true)
# In DPDK 22.11, making a source of interrupts counts as experimental.
dpdk_args = hidden_from_sanitizer + packet_path_args + ['-DALLOW_EXPERIMENTAL_API']

# These are linked against the shared DPDK in the program, and against a private one in process.
sources = files(
  'adapters.cpp', 'eal.cpp', 'ethdev.cpp', 'ethdev_queue.cpp', 'flow_steering.cpp',
  'growing_mempool.cpp', 'interrupt_thread.cpp', 'mbuf_pool.cpp', 'memif_gate.cpp', 'pmd_port.cpp',
  'run_pool.cpp', 'tap.cpp', 'telemetry_commands.cpp',
)
internal = [dpdk_headers]
args = dpdk_args

# These stand in front of some of the shared DPDK's functions, which a private one would define twice.
interposers = static_library('interposers', 'memif_handlers.cpp', 'no_custom_scans.cpp',
  'shared_copy.cpp',
  dependencies: [dpdk_headers, needs],
)
shared_dpdk = declare_dependency(
  link_whole: interposers,
  dependencies: [dpdk[0].partial_dependency(link_args: true, links: true), dpdk[1]],
  link_args: [early_buses, '-Wl,--export-dynamic-symbol=rte_vdev_add_custom_scan'],
)

# An engine inside an application has a private copy of the little of DPDK that it needs. The shared
# libraries would load every driver, and mlx5's changes how the application's own verbs treat fork.
whole = '-Wl,--whole-archive'
foreach part : ['bus_vdev', 'eal', 'ethdev', 'mbuf', 'mempool', 'mempool_ring', 'net_af_packet',
                'net_ring']
  whole += ',-l:librte_@0@.a'.format(part)
endforeach
archives = [whole + ',--no-whole-archive']
# What those are built on differs between releases, so the linker gets all the libraries that
# pkg-config names, and takes what is referred to. The static libdpdk would bring every driver.
pkg_config_environment = {}
if meson.is_cross_build()
  pkg_config_environment = {
    'PKG_CONFIG_LIBDIR': ':'.join(meson.get_external_property('pkg_config_libdir')),
    'PKG_CONFIG_SYSROOT_DIR': meson.get_external_property('sys_root'),
  }
endif
foreach package : [['libdpdk'], ['--static', 'libdpdk-libs']]
  foreach word : run_command(find_program('pkg-config'), '--libs-only-L', '--libs-only-l', package,
                             env: pkg_config_environment, check: true).stdout().split()
    linked = word.startswith('-lrte_') ? '-l:lib@0@.a'.format(word.substring(2)) : word
    if linked not in archives
      archives += linked
    endif
  endforeach
endforeach
private_dpdk = declare_dependency(
  link_whole: static_library('private-copy', 'private_copy.cpp', dependencies: needs),
  link_args: [archives, '-Wl,--wrap=eal_plugins_init,--wrap=rte_eal_check_module'],
)
# The bundle's program has that copy too, with one more driver.
bundled_dpdk = declare_dependency(
  link_args: ['-Wl,--whole-archive,-l:librte_net_af_xdp.a,--no-whole-archive', '-lxdp', '-lbpf'],
  dependencies: private_dpdk,
)
