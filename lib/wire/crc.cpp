// ISA-L has no mask, nothing that copies, and no width between 128 and 512 bits, so on x86 the
// message is folded here: 16 bytes times the right power of x have the same remainder as they would
// have that much further on, where they are added to the bytes that are there.
#include "wire/crc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace spindrift::wire {
namespace {

constexpr std::size_t masked = sizeof(CrcMask);

std::uint32_t crc32_by_library(std::uint32_t before, const CrcMask& ones, ByteView bytes) {
  CrcMask start;
  const std::size_t head = std::min(bytes.size(), masked);
  for (std::size_t at = 0; at < head; ++at) start[at] = bytes[at] | ones[at];
  return crc32_gzip_refl(crc32_gzip_refl(before, start.data(), head), bytes.data() + head,
                         bytes.size() - head);
}

}  // namespace

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics): nothing portable multiplies without carries
namespace {

/// The wide loops take a multiple of this at a time.
constexpr std::size_t granule = 128;
constexpr std::size_t max_summed = 9216;

constexpr std::size_t stride_of(CrcWidth width) {
  return width == CrcWidth::bits_512 ? 2 * granule : granule;
}

/// The product is modulo the polynomial, and bit-reflected.
consteval std::uint32_t product(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t polynomial = 0xedb88320;
  std::uint32_t sum = 0;
  for (; a != 0; a <<= 1, b = b >> 1 ^ (b & 1) * polynomial) sum ^= (a >> 31) * b;
  return sum;
}

/// Returns x to that power. The shift makes up for the bit that a product of reflected values
/// loses.
consteval long long power_of_x(std::size_t power) {
  std::uint32_t remainder = 1U << 31;
  for (std::uint32_t square = 1U << 30; power > 0; power /= 2, square = product(square, square)) {
    if (power % 2 == 1) remainder = product(remainder, square);
  }
  return static_cast<long long>(remainder) << 1;
}

/// These factors move the two halves of 16 bytes on by so many.
template <std::size_t Distance>
constexpr std::array factors{power_of_x(8 * Distance + 32), power_of_x(8 * Distance - 32)};

/// These lead from the first 16 bytes of each size that is summed to its last.
constexpr auto factors_by_granules = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{factors<(Index + 1) * granule - 16>...};
}
(std::make_index_sequence<max_summed / granule>{});

// ---- 128 bits

__m128i load(const void* bytes) { return _mm_loadu_si128(static_cast<const __m128i*>(bytes)); }

[[gnu::target("pclmul")]] __m128i fold(__m128i sum, __m128i by) {
  return _mm_clmulepi64_si128(sum, by, 0x00) ^ _mm_clmulepi64_si128(sum, by, 0x11);
}

template <std::size_t Distance>
[[gnu::target("pclmul")]] __m128i fold(__m128i sum) {
  return fold(sum, load(&factors<Distance>));
}

[[gnu::target("pclmul")]] __m128i join(__m128i a, __m128i b, __m128i c, __m128i d) {
  return (fold<48>(a) ^ fold<32>(b)) ^ (fold<16>(c) ^ d);
}

/// Adds the last 1 to 15 bytes of a message, which are the end of `last_16`.
[[gnu::target("pclmul,sse4.1")]] __m128i add_tail(__m128i sum, __m128i last_16, std::size_t count) {
  static constexpr auto shuffles = [] {
    std::array<std::uint8_t, 32> table{};
    for (std::uint8_t at = 0; at < 16; ++at) {
      table[at] = 0x80 | at;  // This index gives zero.
      table[16 + at] = at;
    }
    return table;
  }();
  const __m128i to_end = load(&shuffles[count]);
  const __m128i to_start = _mm_shuffle_epi8(sum, to_end ^ _mm_set1_epi8(-0x80));
  return fold<16>(_mm_shuffle_epi8(sum, to_end)) ^ _mm_blendv_epi8(last_16, to_start, to_end);
}

/// Reduces to 96 bits, to 64, and then by Barrett's method.
[[gnu::target("pclmul,sse4.1")]] std::uint32_t reduce(__m128i sum) {
  constexpr long long polynomial = 0x1db710641;
  constexpr long long reciprocal = 0x1f7011641;
  const __m128i low_word = _mm_cvtsi32_si128(-1);
  const __m128i powers = _mm_set_epi64x(power_of_x(64), power_of_x(96));
  const __m128i barrett = _mm_set_epi64x(polynomial, reciprocal);
  sum = _mm_clmulepi64_si128(sum, powers, 0x00) ^ _mm_srli_si128(sum, 8);
  sum = _mm_clmulepi64_si128(sum & low_word, powers, 0x10) ^ _mm_srli_si128(sum, 4);
  const __m128i quotient = _mm_clmulepi64_si128(sum & low_word, barrett, 0x00) & low_word;
  return ~static_cast<std::uint32_t>(
      _mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, barrett, 0x10), 1));
}

/// A CRC goes on from an earlier one by adding its register to the first four bytes.
__m128i register_of(std::uint32_t crc) { return _mm_cvtsi32_si128(static_cast<int>(~crc)); }

// ---- 256 and 512 bits. Each loop keeps four sums, to hide a multiplication's latency. `first` is
// added to the first 16 bytes, and `to` is used only if it copies.

template <bool Copies>
[[gnu::target("avx2")]] __m256i take_32(const std::uint8_t* from, std::uint8_t* to,
                                        std::size_t at) {
  const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
  if constexpr (Copies) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at), bytes);
  return bytes;
}

template <std::size_t Distance>
[[gnu::target("avx2,vpclmulqdq")]] __m256i fold_32(__m256i sum) {
  const __m256i by = _mm256_broadcastsi128_si256(load(&factors<Distance>));
  return _mm256_clmulepi64_epi128(sum, by, 0x00) ^ _mm256_clmulepi64_epi128(sum, by, 0x11);
}

template <bool Copies>
[[gnu::target("avx2,pclmul,vpclmulqdq")]] __m128i sum_by_32(__m128i first, ByteView from,
                                                            std::uint8_t* to) {
  __m256i a = take_32<Copies>(from.data(), to, 0) ^ _mm256_zextsi128_si256(first);
  __m256i b = take_32<Copies>(from.data(), to, 32);
  __m256i c = take_32<Copies>(from.data(), to, 64);
  __m256i d = take_32<Copies>(from.data(), to, 96);
  for (std::size_t at = 128; at < from.size(); at += 128) {
    a = fold_32<128>(a) ^ take_32<Copies>(from.data(), to, at);
    b = fold_32<128>(b) ^ take_32<Copies>(from.data(), to, at + 32);
    c = fold_32<128>(c) ^ take_32<Copies>(from.data(), to, at + 64);
    d = fold_32<128>(d) ^ take_32<Copies>(from.data(), to, at + 96);
  }
  d ^= fold_32<96>(a) ^ fold_32<64>(b) ^ fold_32<32>(c);
  return fold<16>(_mm256_castsi256_si128(d)) ^ _mm256_extracti128_si256(d, 1);
}

template <bool Copies>
[[gnu::target("avx512f")]] __m512i take_64(const std::uint8_t* from, std::uint8_t* to,
                                           std::size_t at) {
  const __m512i bytes = _mm512_loadu_si512(from + at);
  if constexpr (Copies) _mm512_storeu_si512(to + at, bytes);
  return bytes;
}

template <std::size_t Distance>
[[gnu::target("avx512f,vpclmulqdq")]] __m512i fold_64(__m512i sum) {
  const auto [earlier, later] = factors<Distance>;
  const __m512i by = _mm512_set4_epi64(later, earlier, later, earlier);
  return _mm512_clmulepi64_epi128(sum, by, 0x00) ^ _mm512_clmulepi64_epi128(sum, by, 0x11);
}

template <bool Copies>
[[gnu::target("avx512f,pclmul,vpclmulqdq")]] __m128i sum_by_64(__m128i first, ByteView from,
                                                               std::uint8_t* to) {
  __m512i a = take_64<Copies>(from.data(), to, 0) ^ _mm512_zextsi128_si512(first);
  __m512i b = take_64<Copies>(from.data(), to, 64);
  __m512i c = take_64<Copies>(from.data(), to, 128);
  __m512i d = take_64<Copies>(from.data(), to, 192);
  for (std::size_t at = 256; at < from.size(); at += 256) {
    a = fold_64<256>(a) ^ take_64<Copies>(from.data(), to, at);
    b = fold_64<256>(b) ^ take_64<Copies>(from.data(), to, at + 64);
    c = fold_64<256>(c) ^ take_64<Copies>(from.data(), to, at + 128);
    d = fold_64<256>(d) ^ take_64<Copies>(from.data(), to, at + 192);
  }
  d ^= fold_64<192>(a) ^ fold_64<128>(b) ^ fold_64<64>(c);
  return join(__m128i{d[0], d[1]}, __m128i{d[2], d[3]}, __m128i{d[4], d[5]}, __m128i{d[6], d[7]});
}

/// Sums whole strides.
template <bool Copies>
__m128i sum_widely(CrcWidth width, __m128i first, ByteView from, std::uint8_t* to) {
  return width == CrcWidth::bits_512 ? sum_by_64<Copies>(first, from, to)
                                     : sum_by_32<Copies>(first, from, to);
}

/// Sums 16 to 63 bytes.
[[gnu::target("pclmul,sse4.1")]] __m128i sum_short(__m128i first, const CrcMask& ones,
                                                   ByteView bytes) {
  const auto block = [&](std::size_t at) { return load(&bytes[at]) | load(&ones[at]); };
  __m128i sum = block(0) ^ first;
  for (std::size_t at = 16; at + 16 <= bytes.size(); at += 16) sum = fold<16>(sum) ^ block(at);
  return bytes.size() % 16 == 0 ? sum : add_tail(sum, block(bytes.size() - 16), bytes.size() % 16);
}

[[gnu::target("pclmul,sse4.1")]] __m128i sum_long(__m128i first, const CrcMask& ones,
                                                  ByteView bytes, CrcWidth width) {
  const auto block = [&](std::size_t at) { return load(&bytes[at]) | load(&ones[at]); };
  const __m128i last_16 = load(&bytes[bytes.size() - 16]);
  __m128i sum = join(block(0) ^ first, block(16), block(32), block(48));
  bytes = bytes.subspan(masked);
  if (const std::size_t bulk = bytes.size() & -stride_of(width);
      bulk > 0 && width >= CrcWidth::bits_256) {
    sum = sum_widely<false>(width, fold<16>(sum), bytes.first(bulk), nullptr);
    bytes = bytes.subspan(bulk);
  }
  for (; bytes.size() >= 64; bytes = bytes.subspan(64)) {
    sum = fold<64>(sum) ^
          join(load(bytes.data()), load(&bytes[16]), load(&bytes[32]), load(&bytes[48]));
  }
  for (; bytes.size() >= 16; bytes = bytes.subspan(16)) sum = fold<16>(sum) ^ load(bytes.data());
  return bytes.empty() ? sum : add_tail(sum, last_16, bytes.size());
}

[[gnu::target("pclmul,sse4.1")]] std::uint32_t crc32_by_folding(std::uint32_t before,
                                                                const CrcMask& ones, ByteView head,
                                                                const CopySum& end,
                                                                CrcWidth width) {
  __m128i sum = head.size() < masked ? sum_short(register_of(before), ones, head)
                                     : sum_long(register_of(before), ones, head, width);
  if (end.size > 0) {
    const __m128i by = load(&factors_by_granules[end.size / granule - 1]);
    sum = fold(fold<16>(sum), by) ^ load(&end.remainder);
  }
  return reduce(sum);
}

}  // namespace

const CrcWidth widest_crc = [] {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1"))
    return CrcWidth::library;
  if (!__builtin_cpu_supports("vpclmulqdq") || !__builtin_cpu_supports("avx2"))
    return CrcWidth::bits_128;
  return __builtin_cpu_supports("avx512f") ? CrcWidth::bits_512 : CrcWidth::bits_256;
}();

std::uint32_t crc32(std::uint32_t before, const CrcMask& ones, ByteView bytes, const CopySum& end,
                    CrcWidth width) {
  const ByteView head = bytes.first(bytes.size() - end.size);
  const CrcWidth needed =
      head.size() < masked + 2 * granule ? CrcWidth::bits_128 : CrcWidth::bits_256;
  return width >= needed && head.size() >= 16 ? crc32_by_folding(before, ones, head, end, width)
                                              : crc32_by_library(before, ones, bytes);
}

void copy_and_sum(void* to, ByteView from, CopySum& sum, CrcWidth width) {
  const bool suits = width >= CrcWidth::bits_256 && from.size() <= max_summed;
  sum.size = suits ? static_cast<std::uint32_t>(from.size() & -stride_of(width)) : 0;
  auto* bytes = static_cast<std::uint8_t*>(to);
  const std::size_t head = from.size() - sum.size;
  if (head > 0) Writer{bytes}.bytes(from.first(head));
  if (sum.size == 0) return;
  _mm_storeu_si128(reinterpret_cast<__m128i*>(&sum.remainder),
                   sum_widely<true>(width, __m128i{}, from.subspan(head), bytes + head));
}

// NOLINTEND(portability-simd-intrinsics)
#else

const CrcWidth widest_crc = CrcWidth::library;

std::uint32_t crc32(std::uint32_t before, const CrcMask& ones, ByteView bytes,
                    const CopySum& /*of_nothing*/, CrcWidth /*width*/) {
  return crc32_by_library(before, ones, bytes);
}

void copy_and_sum(void* to, ByteView from, CopySum& sum, CrcWidth /*width*/) {
  sum.size = 0;
  Writer{static_cast<std::uint8_t*>(to)}.bytes(from);
}

#endif

}  // namespace spindrift::wire
