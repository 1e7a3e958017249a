# A program links one of these two. An engine inside an application has a private OpenSSL, since it
# gives that its own allocator, and the application may have started another release already.
shared_openssl = dependency('openssl', version: '>= 3.0', include_type: 'system')
private_openssl = dependency('openssl', static: true, include_type: 'system')

sources = files('cluster_key.cpp', 'key_file.cpp', 'openssl.cpp', 'secret_memory.cpp', 'tls.cpp')
internal = [fmt, shared_openssl.partial_dependency(compile_args: true, includes: true)]
if host_machine.cpu_family() == 'x86_64'
  sources += files('aes_gcm_ipsec_mb.cpp')
  internal += cpp.find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h', static: bundle)
  # Only the linter reads this.
  static_library('aes-gcm-openssl', 'aes_gcm_openssl.cpp', dependencies: [needs, internal],
                 build_by_default: false)
else
  sources += files('aes_gcm_openssl.cpp')
endif
