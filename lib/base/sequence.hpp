#pragma once

#include <compare>
#include <cstdint>

namespace spindrift {

/// A position in a stream. It never wraps, so it can be ordered; `Tag` keeps streams apart.
template <class Tag>
class Ordinal {
 public:
  constexpr Ordinal() = default;
  constexpr explicit Ordinal(std::uint64_t value) : value_(value) {}

  constexpr std::uint64_t value() const { return value_; }
  constexpr Ordinal operator+(std::uint64_t steps) const { return Ordinal{value_ + steps}; }
  constexpr Ordinal operator-(std::uint64_t steps) const { return Ordinal{value_ - steps}; }
  constexpr std::uint64_t operator-(Ordinal earlier) const { return value_ - earlier.value_; }
  constexpr Ordinal& operator++() {
    ++value_;
    return *this;
  }
  constexpr bool operator==(const Ordinal&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
  constexpr std::strong_ordering operator<=>(const Ordinal&) const = default;

 private:
  std::uint64_t value_ = 0;
};

/// The low bits of a position, as a header carries them. It wraps, so it has no order.
template <unsigned Bits>
class Serial {
 public:
  static constexpr std::uint32_t mask = static_cast<std::uint32_t>((1ULL << Bits) - 1);
  static constexpr std::uint32_t half = 1U << (Bits - 1);

  constexpr Serial() = default;
  constexpr explicit Serial(std::uint64_t value) : value_(value & mask) {}
  template <class Tag>
  constexpr explicit Serial(Ordinal<Tag> position) : Serial(position.value()) {}

  constexpr std::uint32_t value() const { return value_; }
  constexpr Serial operator+(std::uint32_t steps) const { return Serial{value_ + steps}; }
  constexpr Serial operator-(std::uint32_t steps) const { return Serial{value_ - steps}; }
  constexpr bool operator==(const Serial&) const = default;

  /// Steps forward from `base` to here. `half` or more means that this lies behind `base`.
  constexpr std::uint32_t steps_from(Serial base) const { return (value_ - base.value_) & mask; }

  /// The first position at or after `base` that has these low bits.
  template <class Tag>
  constexpr Ordinal<Tag> at_or_after(Ordinal<Tag> base) const {
    return base + steps_from(Serial{base});
  }

 private:
  std::uint32_t value_ = 0;
};

}  // namespace spindrift
