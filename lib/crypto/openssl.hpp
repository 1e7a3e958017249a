// What this library's sources share in their use of OpenSSL.
#pragma once

#include <memory>
#include <new>

namespace spindrift::crypto {

/// Call it before any other use. All that OpenSSL allocates is then in secret memory.
void start_openssl();

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};
template <class T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

/// This is for a call that can fail only for want of memory.
void expect(const auto& result) {
  if (!result) throw std::bad_alloc{};
}

}  // namespace spindrift::crypto
