// The transport sees an application's memory as keys to check and copies to ask for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/non_movable.hpp"
#include "wire/segment.hpp"

namespace spindrift::transport {

enum class PdId : std::uint32_t {};

/// An SGE is part of a region, in the addresses that the region was registered under.
struct Sge {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

/// A tag stands for the region that a key led to. Only the Memory that gave it knows what it points
/// to.
using RegionTag = const void*;

/// This is an address in the application, or none. GCC would pass a std::optional through memory,
/// and stall.
class MaybeAddress {
 public:
  MaybeAddress() = default;
  MaybeAddress(std::uint64_t address, RegionTag region = nullptr)
      : address_(address), region_(region) {}

  explicit operator bool() const { return address_ != none; }
  std::uint64_t operator*() const { return address_; }
  RegionTag region() const { return region_; }
  MaybeAddress operator+(std::uint64_t offset) const { return {address_ + offset, region_}; }

 private:
  static constexpr std::uint64_t none = ~std::uint64_t{0};  // No region has a byte there.

  std::uint64_t address_ = none;
  RegionTag region_ = nullptr;
};

struct AtomicOperands {
  std::uint64_t swap_or_add = 0;
  std::uint64_t compare = 0;
  std::uint64_t original = 0;  // The atomic leaves its result here.
};

struct Copy {
  enum class Kind : std::uint8_t {
    fetch,
    store,
    store_last,    // It stores `word` in one piece, which is visible only after all earlier stores.
    atomic_write,  // It does the same, and is atomic against the two below.
    fetch_add,     // For these two, `local` points to AtomicOperands.
    compare_swap,
  };

  Copy() = default;
  Copy(MaybeAddress theirs, void* ours, std::uint32_t size, Kind how,
       wire::CopySum* its_sum = nullptr, std::uint64_t its_word = 0)
      : address(*theirs),
        region(theirs.region()),
        local(ours),
        length(size),
        kind(how),
        sum(its_sum),
        word(its_word) {}

  std::uint64_t address;  // The address is the application's.
  RegionTag region;
  void* local;  // It is null if the bytes are in `word`.
  std::uint32_t length;
  Kind kind;
  wire::CopySum* sum;  // A fetch may leave a sum here, if that comes cheaply.
  std::uint64_t word;  // It holds up to eight bytes, which may have come in several packets.

  MaybeAddress target() const { return {address, region}; }
  /// Returns the bytes that a store stores.
  const void* source() const { return local != nullptr ? local : &word; }

  /// Adds the whole of its payload to an empty packet.
  static Copy fetch(MaybeAddress address, wire::Packet& into, std::uint32_t size) {
    // A sum must cover a packet's very end, so a padded payload gets none.
    wire::CopySum* sum = size % 4 == 0 ? &into.buffer().payload_sum : nullptr;
    return {address, into.append(size).data(), size, Kind::fetch, sum};
  }

  static Copy store(MaybeAddress address, wire::ByteView bytes) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a store only reads `local`
    auto* source = const_cast<std::uint8_t*>(bytes.data());
    return {address, source, static_cast<std::uint32_t>(bytes.size()), Kind::store};
  }

  static Copy store_word(MaybeAddress address, std::uint64_t word, std::uint32_t size, Kind kind) {
    return {address, nullptr, size, kind, nullptr, word};
  }
};

/// The urgency says whether copies may be put off while the application is changing its mappings.
enum class Urgency : std::uint8_t { may_wait, now };

struct CopyProgress {
  enum class Stop : std::uint8_t {
    none,
    fault,  // The first copy that did not finish has faulted.
    gone,   // The application has ended or run another program.
  };

  std::size_t finished = 0;
  Stop stop = Stop::none;
};

struct WindowBinding {
  std::uint32_t window;  // Any of the window's keys names it.
  std::uint32_t key;     // Only the low byte of the new key counts.
  std::uint32_t region;
  std::uint32_t access;
  std::uint64_t address;
  std::uint64_t length;
};

/// A key is checked against its user's protection domain, and a type 2 window against its queue
/// pair.
struct KeyUser {
  PdId pd{};
  wire::Qpn qp{};
};

class Memory : public Interface {
 public:
  /// Returns the application's address of a range, if the key, the domain, the bounds and the
  /// `ibv_access_flags` all allow it (10.6).
  virtual MaybeAddress translate(KeyUser user, const Sge& sge, unsigned access) const = 0;
  /// These two return whether the operation was allowed.
  virtual bool bind(KeyUser user, const WindowBinding& binding) = 0;
  virtual bool invalidate(KeyUser user, std::uint32_t key) = 0;

  /// Works through the batch in order. It may finish only a part, as a DMA engine would; the rest
  /// is then offered again, at the front of a later batch.
  virtual CopyProgress copy(std::span<const Copy> batch, Urgency urgency) = 0;
};

/// A scope holds the keys that a request may use. Without memory it holds none.
struct Scope {
  Memory* memory = nullptr;
  KeyUser user{};

  MaybeAddress translate(const Sge& sge, unsigned access) const {
    if (sge.length == 0) return 0;  // An access of no bytes needs no valid key (C9-88).
    return memory != nullptr ? memory->translate(user, sge, access) : MaybeAddress{};
  }
};

}  // namespace spindrift::transport
