// This file reads and writes big-endian fields at any alignment. Callers check the length first.
#pragma once

#include <endian.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace spindrift::wire {

using ByteView = std::span<const std::uint8_t>;

class Reader {
 public:
  explicit Reader(const std::uint8_t* start) : at_(start) {}

  std::uint8_t u8() { return *at_++; }
  std::uint16_t u16() { return static_cast<std::uint16_t>(field<2>()); }
  std::uint32_t u24() { return static_cast<std::uint32_t>(field<3>()); }
  std::uint32_t u32() { return static_cast<std::uint32_t>(field<4>()); }
  std::uint64_t u64() { return field<8>(); }
  void skip(std::size_t count) { at_ += count; }
  void bytes(std::span<std::uint8_t> into) {
    std::copy_n(at_, into.size(), into.begin());
    at_ += into.size();
  }

 private:
  template <std::size_t Width>
  std::uint64_t field() {
    std::uint64_t value = 0;
    if constexpr (Width == 3) {
      value = std::uint64_t{at_[0]} << 16 | Reader{at_ + 1}.u16();
    } else {
      std::memcpy(&value, at_, Width);
      value = be64toh(value) >> (64 - 8 * Width);
    }
    at_ += Width;
    return value;
  }

  const std::uint8_t* at_;
};

class Writer {
 public:
  explicit Writer(std::uint8_t* start) : at_(start) {}

  void u8(std::uint64_t value) { field<1>(value); }
  void u16(std::uint64_t value) { field<2>(value); }
  void u24(std::uint64_t value) { field<3>(value); }
  void u32(std::uint64_t value) { field<4>(value); }
  void u64(std::uint64_t value) { field<8>(value); }
  /// It avoids std::ranges::copy, which in GCC 12 goes a byte at a time from a range of constants.
  void bytes(ByteView from) { at_ = std::copy_n(from.data(), from.size(), at_); }

 private:
  template <std::size_t Width>
  void field(std::uint64_t value) {
    const std::uint64_t big_endian = htobe64(value << (64 - 8 * Width));
    std::memcpy(std::exchange(at_, at_ + Width), &big_endian, Width);
  }

  std::uint8_t* at_;
};

}  // namespace spindrift::wire
