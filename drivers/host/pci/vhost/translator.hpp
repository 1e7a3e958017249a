#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/address_range.hpp"
#include "host/pci/vhost/demands.hpp"
#include "host/pci/vhost/iotlb.hpp"
#include "host/pci/vhost/memory_table.hpp"
#include "host/pci/vhost/vhost_user.hpp"

namespace spindrift::pci::vhost {

/// Fills the IOTLB, on the function's thread. It chooses the misses to send to QEMU: first the
/// mailbox's, then the core's, and then those for pages that will probably be wanted.
class Translator : NonMovable {
 public:
  Translator(Iotlb& iotlb, Demands& demands) : iotlb_(iotlb), demands_(demands) {}

  /// This is for the mailbox. If it returns null, the page will be asked for.
  std::byte* reach(std::uint64_t address, bool is_write);
  /// Returns whether reach() has wanted another page since the last call.
  bool take_new_want() { return std::exchange(has_new_want_, false); }
  /// Returns a page that the mailbox was refused, once.
  std::optional<std::uint64_t> take_refusal() { return std::exchange(refusal_, {}); }

  void import(AddressRange range, bool is_writable);
  void stop_looking_ahead();
  /// Whether a miss from before that is unanswered, which an unmapping would turn into a fault.
  bool must_precede_mail() const { return before_mail_ > 0; }
  /// The host may have mapped more, so earlier refusals no longer count.
  void forget_refusals() { ++demands_.era; }
  /// Without a host, the core is refused everything.
  void admit_host();
  void forget_host();

  /// Ends the demands that can be. Returns whether any has ended since the last call.
  bool settle_demands();
  /// Returns the next miss to send, unless enough are unanswered or nothing is wanted.
  std::optional<IotlbMessage> next_miss();
  /// Whether next_miss() has given up early, so as to bound its work.
  bool has_more() const { return unanswered_.size() < max_unanswered && !ahead_.empty(); }

  /// QEMU answers misses in order. Each gets an update, unless it is refused, and then a reply.
  void on_update(const IotlbMessage& update);
  void on_reply(bool is_granted, const MemoryTable& memory);
  void invalidate(AddressRange range);
  /// Empties the IOTLB, and disregards the answers that are yet to come.
  void flush();
  /// No answers will come.
  void forget_misses();

 private:
  /// QEMU answers one at a time, so more would only keep an urgent miss waiting.
  static constexpr std::size_t max_unanswered = 4;

  struct Access {
    std::uint64_t page;
    bool is_write;
    bool operator==(const Access&) const = default;
  };
  struct Miss {
    Access access;
    std::uint64_t era;
    std::optional<IotlbMessage> update{};
    bool is_stale = false;
  };
  struct Import {
    AddressRange pages;
    bool is_writable;
  };

  bool must_ask(Access access) const;
  const Import* import_at(std::uint64_t page) const;
  void look_ahead(Import import, std::uint64_t max_size);
  std::optional<Access> next_for_core();
  std::optional<Access> next_ahead();
  bool grant(const Miss& miss, const MemoryTable& memory);
  void refuse(const Miss& miss);
  void refuse(Demand& demand, std::uint64_t page, std::uint64_t era);

  Iotlb& iotlb_;
  Demands& demands_;
  bool has_host_ = false;
  bool has_settled_ = false;
  bool has_new_want_ = false;
  std::size_t next_demand_ = 0;
  std::vector<Access> for_mailbox_;
  std::optional<std::uint64_t> refusal_;
  std::deque<Miss> unanswered_;
  std::size_t before_mail_ = 0;  // It counts the first of those.
  /// Asking for a page outside these would put a fault in the guest's log. The key is their end.
  std::map<std::uint64_t, Import> imports_;
  std::deque<Import> ahead_;  // The most urgent is first.
};

}  // namespace spindrift::pci::vhost
