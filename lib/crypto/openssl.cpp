#include "crypto/openssl.hpp"

#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "base/allocation.hpp"
#include "crypto/secret_memory.hpp"

namespace spindrift::crypto {
namespace {

/// OpenSSL does not say how much it frees, so this stands before each block.
struct alignas(std::max_align_t) Header {
  std::size_t size;
};

Header* header_of(void* block) { return static_cast<Header*>(block) - 1; }

void* allocate(std::size_t size, const char* /*file*/, int /*line*/) {
  void* block = nullptr;
  try_allocating([&] {
    block = new (allocate_secret(sizeof(Header) + size, alignof(Header))) Header{size} + 1;
  });
  return block;
}

void release(void* block, const char* /*file*/, int /*line*/) {
  if (block == nullptr) return;
  free_secret(header_of(block), sizeof(Header) + header_of(block)->size, alignof(Header));
}

void* reallocate(void* block, std::size_t size, const char* file, int line) {
  void* moved = allocate(size, file, line);
  if (moved == nullptr || block == nullptr) return moved;
  std::memcpy(moved, block, std::min(size, header_of(block)->size));
  release(block, file, line);
  return moved;
}

}  // namespace

void start_openssl() {
  static std::once_flag once;
  std::call_once(once, [] {
    // An engine's threads outlive exit(), and peers must agree whatever their hosts' openssl.cnf.
    if (CRYPTO_set_mem_functions(allocate, reallocate, release) != 1 ||
        OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, nullptr) != 1) {
      throw std::runtime_error("cannot start OpenSSL with its memory left out of core dumps");
    }
  });
}

}  // namespace spindrift::crypto
