#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/non_movable.hpp"
#include "base/refusal.hpp"

namespace spindrift {

/// An amount that several may draw on, up to a limit.
class Quota : NonMovable {
 public:
  static constexpr std::uint64_t unlimited = UINT64_MAX;

  /// A part of it, which goes back when this is destroyed.
  class Claim : NonMovable {
   public:
    /// Throws ENOMEM if there is not so much left.
    explicit Claim(Quota& quota, std::uint64_t amount = 0) : quota_(quota), amount_(amount) {
      if (amount > quota.room()) {
        ++quota.refusals_;
        fail(ENOMEM, "over the quota");
      }
      quota.used_ += amount;
    }
    ~Claim() { quota_.used_ -= amount_; }

    /// Grows for what `create` makes, or not at all if either throws.
    auto pay_for(std::uint64_t amount, auto&& create) {
      Claim more{quota_, amount};
      auto created = create();
      amount_ += std::exchange(more.amount_, 0);
      return created;
    }
    /// The same, for a change of size.
    void exchange(std::uint64_t from, std::uint64_t to, auto&& change) {
      pay_for(to - std::min(from, to), [&] {
        change();
        return true;
      });
      give_back(from - std::min(from, to));
    }
    void give_back(std::uint64_t amount) {
      amount_ -= amount;
      quota_.used_ -= amount;
    }

   private:
    Quota& quota_;
    std::uint64_t amount_;
  };

  explicit Quota(std::uint64_t limit = unlimited) : limit_(limit) {}

  std::uint64_t limit() const { return limit_; }
  /// A limit below what is used takes nothing back, and only refuses more.
  void set_limit(std::uint64_t limit) { limit_ = limit; }
  std::uint64_t room() const { return limit_ - std::min(used_, limit_); }
  std::uint64_t used() const { return used_; }
  std::uint64_t refusals() const { return refusals_; }

 private:
  std::uint64_t limit_;
  std::uint64_t used_ = 0;
  std::uint64_t refusals_ = 0;
};

}  // namespace spindrift
