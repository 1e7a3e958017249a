# Only the ports see DPDK's headers and compiler flags.
dpdk = [dependency('libdpdk', include_type: 'system'), cpp.find_library('rte_net_ring')]

# The auxiliary bus has to be there before DPDK starts, to be told to take no device.
auxiliary_bus = []
if cpp.find_library('rte_bus_auxiliary', required: false).found()
  auxiliary_bus = ['-Wl,--push-state,--no-as-needed,-lrte_bus_auxiliary,--pop-state']
endif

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
  'eal.cpp', 'ethdev.cpp', 'ethdev_queue.cpp', 'flow_steering.cpp', 'growing_mempool.cpp',
  'interrupt_thread.cpp', 'mbuf_pool.cpp', 'memif_gate.cpp', 'pmd_port.cpp', 'run_pool.cpp',
  'tap.cpp', 'telemetry_commands.cpp',
)
internal = [dpdk_headers]
args = dpdk_args

# It stands in front of some of the shared DPDK's functions, which a private one would define twice.
memif_handlers = static_library('memif-handlers', 'memif_handlers.cpp',
  dependencies: [dpdk_headers, needs],
)
shared_dpdk = declare_dependency(
  link_whole: memif_handlers,
  dependencies: [dpdk[0].partial_dependency(link_args: true, links: true), dpdk[1]],
  link_args: auxiliary_bus,
)

# An engine inside an application has a private copy of the little of DPDK that it needs. The shared
# libraries would load every driver, and mlx5's changes how the application's own verbs treat fork.
private_dpdk = ['-Wl,--whole-archive']
foreach part : ['bus_vdev', 'eal', 'ethdev', 'mbuf', 'mempool', 'mempool_ring', 'net_af_packet',
                'net_ring']
  private_dpdk += '-l:librte_@0@.a'.format(part)
endforeach
private_dpdk += '-Wl,--no-whole-archive'
foreach part : ['net', 'meter', 'ring', 'kvargs', 'telemetry']
  private_dpdk += '-l:librte_@0@.a'.format(part)
endforeach
private_dpdk += ['-lnuma', '-lbsd']
