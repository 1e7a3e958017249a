project('spindrift', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  # Line tables only, and each target's files compiled as one, which builds three times sooner.
  # For a debugger: meson configure -Dcpp_args=-g. For assertions: -Db_ndebug=false.
  default_options: ['cpp_std=c++20', 'buildtype=debugoptimized', 'cpp_args=-g1', 'warning_level=3',
                    'unity=on', 'unity_size=16', 'b_ndebug=true'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  cpp.get_supported_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion',
                              '-Wnon-virtual-dtor', '-Woverloaded-virtual', '-Wimplicit-fallthrough'),
  # GCC would otherwise use `rep movs` for a copy of bounded size, which is slow to start.
  cpp.get_supported_arguments('-mstringop-strategy=libcall'),
  # Without it, a prefetch for writing is only one for reading.
  cpp.get_supported_arguments('-mprfchw'),
  '-fvisibility=hidden',
  '-DSPINDRIFT_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

# A packet passes through many small functions of several libraries, which this lets be inlined.
packet_path_args = []
if cpp.get_id() == 'gcc' and get_option('optimization') in ['2', '3']
  # Vectors that are loaded from fields just stored one by one would stall the processor.
  packet_path_args = ['-flto=auto', '-fno-tree-slp-vectorize', '-O3', '--param=max-inline-insns-auto=80']
  # Under the usual limit, code added anywhere ends the inlining of something on the packet path.
  packet_path_args += '--param=inline-unit-growth=100'
endif

# The provider and the shim go here. The program finds them relative to itself.
private_libdir = get_option('libdir') / 'spindrift'
# Followed by two directories. Installed files find each other so, whatever the prefix.
relative_path = ['realpath', '--no-symlinks', '--canonicalize-missing', '--relative-to']

# Building takes the headers of rdma-core 44 or later. What is built also runs on earlier ones.
verbs = dependency('libibverbs', version: '>= 1.14.44', include_type: 'system')
# The engine uses the public header's constants and structures, and none of the library.
verbs_headers = verbs.partial_dependency(compile_args: true, includes: true)
isal = dependency('libisal')
fmt = dependency('fmt')
json = dependency('nlohmann_json')
cli11 = dependency('CLI11')
toml = dependency('tomlplusplus')
mnl = dependency('libmnl')
# The provider speaks to Valgrind, which may be installed long after the build.
cpp.check_header('valgrind/memcheck.h', required: true)
# Nothing in a bundle may meet an application's own C++ libraries, which can be older or newer.
bundle = get_option('bundle')
if bundle
  add_project_link_arguments('-static-libstdc++', '-static-libgcc', language: 'cpp')
  # Distributions have no archives of these two, whose headers hold all of their code.
  fmt = declare_dependency(compile_args: '-DFMT_HEADER_ONLY')
  toml = declare_dependency(compile_args: '-DTOML_HEADER_ONLY=1')
endif
threads = dependency('threads')
dl = dependency('dl')

# A folder's meson.build is given what dependencies.txt lists for it, as `needs`. It sets `sources`
# to have them made into a library, or declares targets of its own.
folders = {}
roots = declare_dependency(include_directories: ['lib', 'drivers'])
foreach line : import('fs').read('dependencies.txt').split('\n')
  if line == '' or line.startswith('#')
    continue
  endif
  folder = line.split(':')[0]
  needs = [roots]
  foreach lower : line.split(':')[1].split()
    needs += folders[lower]
  endforeach
  sources = []
  args = []
  external = []  # packages that its headers need too
  internal = []  # packages that only its sources need
  subdir(folder)
  archive = []
  if sources.length() > 0
    archive = static_library(folder.replace('/', '-'), sources, cpp_args: args,
                             dependencies: [needs, external, internal])
  endif
  folders += {folder: declare_dependency(
    link_with: archive,
    link_args: '-flto=auto' in args ? packet_path_args : [],
    dependencies: [needs, external],
  )}
endforeach

if not bundle
  executable('control-load', 'tools/benchmarks/control_load.cpp', dependencies: verbs)
  executable('tls-stream', 'tools/benchmarks/tls_stream.cpp', dependencies: shared_openssl)
endif
subdir('share')
if get_option('tests')
  subdir('tests')
endif
