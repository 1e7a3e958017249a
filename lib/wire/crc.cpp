// ISA-L picks its instructions at run time, but has nothing between 128 and 512 bits. Where 256 is
// the widest, as on Zen 3, the message is first folded here to one block that has the same
// remainder.
#include "wire/crc.hpp"

#include <isa-l/crc.h>

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace spindrift::wire {
namespace {

constexpr std::size_t block = sizeof(CrcBlock);

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics): nothing portable multiplies without carries

/// x to that power modulo the polynomial, bit-reflected. The shift makes up for the bit that a
/// product of reflected values loses.
consteval long long power_of_x(std::size_t power) {
  constexpr std::uint32_t polynomial = 0xedb88320;
  std::uint32_t remainder = 1U << 31;
  for (; power > 0; --power) remainder = remainder >> 1 ^ (remainder & 1) * polynomial;
  return static_cast<long long>(remainder) << 1;
}

[[gnu::target("avx2")]] __m256i load(const std::uint8_t* bytes) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
}

/// Moves each 16 bytes of `sum` one block on, and adds what is there.
[[gnu::target("avx2,vpclmulqdq")]] __m256i fold(__m256i sum, const std::uint8_t* next) {
  constexpr long long earlier = power_of_x(8 * block + 32);
  constexpr long long later = power_of_x(8 * block - 32);
  const __m256i factors = _mm256_set_epi64x(later, earlier, later, earlier);
  return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^ load(next) ^
         _mm256_clmulepi64_epi128(sum, factors, 0x11);
}

[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t crc32_by_folding(const CrcBlock& first,
                                                                  ByteView rest) {
  // A CRC that starts from ones is one that starts from zero with the first four bytes inverted.
  __m256i a = load(first.data()) ^ _mm256_set_epi64x(0, 0, 0, 0xffffffff);
  __m256i b = load(&first[32]);
  __m256i c = load(&first[64]);
  __m256i d = load(&first[96]);
  for (; rest.size() >= block; rest = rest.subspan(block)) {
    a = fold(a, rest.data());
    b = fold(b, &rest[32]);
    c = fold(c, &rest[64]);
    d = fold(d, &rest[96]);
  }
  std::array<std::uint8_t, 2 * block> folded;
  std::uint8_t* out = folded.data();
  for (const __m256i part : {a, b, c, d}) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), part);
    out += sizeof part;
  }
  Writer{out}.bytes(rest);
  return crc32_gzip_refl(~0U, folded.data(), block + rest.size());
}

// NOLINTEND(portability-simd-intrinsics)

const bool should_fold = [] {
  __builtin_cpu_init();
  return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2") &&
         !__builtin_cpu_supports("avx512f");
}();
#endif

}  // namespace

std::uint32_t crc32(const CrcBlock& first, ByteView rest) {
#ifdef __x86_64__
  if (should_fold && rest.size() >= block) return crc32_by_folding(first, rest);
#endif
  return crc32_gzip_refl(crc32_gzip_refl(0, first.data(), block), rest.data(), rest.size());
}

}  // namespace spindrift::wire
