# Only this directory sees DPDK's headers and compiler flags.
dpdk = [dependency('libdpdk', include_type: 'system'), cpp.find_library('rte_net_ring')]
bpf = dependency('libbpf', version: '>= 0.7', include_type: 'system')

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

# It is linked against the shared DPDK here, and against a private one below.
ethdev_archive = static_library('ethdev',
  'eal.cpp', 'flow_steering.cpp', 'growing_mempool.cpp', 'interrupt_thread.cpp', 'lab_network.cpp',
  'mbuf_pool.cpp', 'memif_gate.cpp', 'owned_link.cpp', 'packet_port.cpp', 'port.cpp', 'queues.cpp',
  'run_pool.cpp', 'shared_link.cpp', 'socket_queues.cpp', 'tap.cpp', 'telemetry_commands.cpp', 'xdp_port.cpp',
  # In DPDK 22.11, making a source of interrupts counts as experimental.
  cpp_args: [hidden_from_sanitizer, packet_path_args, '-DALLOW_EXPERIMENTAL_API'],
  include_directories: driver_includes,
  dependencies: [dpdk[0].partial_dependency(compile_args: true, includes: true), bpf, lib['kernel'],
                 lib['monitor']],
)
ethdev_alone = declare_dependency(
  include_directories: driver_includes,
  dependencies: [lib['kernel'], lib['monitor']],
  link_with: ethdev_archive,
)
# It stands in front of some of the shared DPDK's functions, which a private one would define twice.
memif_handlers = static_library('memif-handlers', 'memif_handlers.cpp',
  include_directories: driver_includes,
  dependencies: [dpdk[0].partial_dependency(compile_args: true, includes: true), lib['kernel']],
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

multiarch = run_command(cpp.cmd_array(), '-print-multiarch', check: false).stdout().strip()
headers = meson.get_external_property('sys_root', '') + '/usr/include'
xdp_program = custom_target('xdp-program', input: 'steer.bpf.c', output: 'spindrift-steer.o',
  command: [find_program('clang'), '-target', 'bpf', '-O2', '-g', '-Wall', '-Werror',
            '-idirafter', headers / multiarch, '-idirafter', headers, '-c', '@INPUT@', '-o', '@OUTPUT@'],
  install: true,
  install_dir: private_libdir,
  install_mode: 'rw-r--r--',
)
