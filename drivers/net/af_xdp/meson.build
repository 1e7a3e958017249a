sources = files('xdp_port.cpp')
internal = [dpdk_headers, dependency('libbpf', version: '>= 0.7', include_type: 'system')]
args = dpdk_args

multiarch = run_command(cpp.cmd_array(), '-print-multiarch', check: false).stdout().strip()
headers = meson.get_external_property('sys_root', '') + '/usr/include'
xdp_program = custom_target('xdp-program', input: 'steer.bpf.c', output: 'spindrift-steer.o',
  command: [find_program('clang'), '-target', 'bpf', '-O2', '-g', '-Wall', '-Werror',
            '-idirafter', headers / multiarch, '-idirafter', headers, '-c', '@INPUT@', '-o', '@OUTPUT@'],
  install: true,
  install_dir: private_libdir,
  install_mode: 'rw-r--r--',
)
