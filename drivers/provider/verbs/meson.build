# The provider registers itself from a constructor, so it exports nothing, and it brings its own C++
# library into others' processes. It serves whichever libibverbs loads it, and is linked against none.
provider = shared_module('spindrift-rdmav34',
  'address_handles.cpp', 'batch.cpp', 'cm.cpp', 'cm_explanations.cpp', 'cm_ledger.cpp',
  'completion_queue.cpp', 'context.cpp', 'credit_index.cpp', 'dead_engine_flusher.cpp',
  'domains.cpp', 'hooks.cpp', 'interfaces.cpp', 'libraries.cpp', 'memory.cpp',
  'named_attributes.cpp', 'opening.cpp', 'own_mappings.cpp',
  'page_watch.cpp', 'pinned_pages.cpp', 'private_abi.cpp', 'process.cpp', 'queries.cpp',
  'queue_pair.cpp', 'slots.cpp', 'srq.cpp', 'ucx_flush.cpp', 'userfault.cpp', 'waiting.cpp',
  bundle ? 'own_unwinder.cpp' : [],
  cpp_args: packet_path_args,
  link_args: ['-static-libstdc++', '-Wl,-z,nodelete', '-Wl,-z,defs',
              '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  dependencies: [needs, verbs_headers, threads, dl],
  install: true,
  install_dir: private_libdir,
)
# Only the linter reads this.
static_library('own-unwinder', 'own_unwinder.cpp', build_by_default: false)

# libibverbs appends the version of its private interface to the name in RDMAV_DRIVERS. The provider
# serves the first four of these too, and under the other names it says that it cannot.
link_names = []
foreach version : [57, 59, 64, 65, 22, 25, 33, 66, 67, 68, 69, 70, 71, 72]
  link_names += 'libspindrift-rdmav@0@.so'.format(version)
  install_symlink(link_names[-1], pointing_to: 'libspindrift-rdmav34.so',
                  install_dir: private_libdir)
endforeach
provider_links = custom_target('provider-links', input: provider, output: link_names,
  command: ['sh', '-c', 'for link; do ln -sf libspindrift-rdmav34.so "$link"; done', 'sh', '@OUTPUT@'],
  build_by_default: true,
)

install_headers('spindrift_dv.h')
# Relative to itself, like the rest of an installation.
pkgconfig_directory = get_option('libdir') / 'pkgconfig'
configure_file(input: 'spindrift.pc.in', output: 'spindrift.pc', install_dir: pkgconfig_directory,
  configuration: {
    'version': meson.project_version(),
    'to_headers': run_command(relative_path, get_option('prefix') / pkgconfig_directory,
                              get_option('prefix') / get_option('includedir'), check: true).stdout().strip(),
  },
)
