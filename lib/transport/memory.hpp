// An application's memory as the transport sees it: keys to check, and copies to ask for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/non_movable.hpp"
#include "wire/segment.hpp"

namespace spindrift::transport {

enum class PdId : std::uint32_t {};

/// Part of a region, in the addresses that the region was registered under.
struct Sge {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

/// Stands for the region that a key led to. Only the Memory that gave it knows what it points to.
using RegionTag = const void*;

/// An address in the application, or none. GCC passes a std::optional through memory, and stalls.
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
  static constexpr std::uint64_t none = ~std::uint64_t{0};  // no region has a byte there

  std::uint64_t address_ = none;
  RegionTag region_ = nullptr;
};

struct AtomicOperands {
  std::uint64_t swap_or_add = 0;
  std::uint64_t compare = 0;
  std::uint64_t original = 0;  // the result
};

struct Copy {
  enum class Kind : std::uint8_t {
    fetch,
    store,
    store_last,    // of `word`, in one piece, and visible only after all earlier stores
    atomic_write,  // the same, and it excludes the two below
    fetch_add,     // `local` points to AtomicOperands for these two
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

  std::uint64_t address;  // in the application
  RegionTag region;
  void* local;  // null if the bytes are in `word`
  std::uint32_t length;
  Kind kind;
  wire::CopySum* sum;  // where a fetch may leave one, if it comes cheaply
  std::uint64_t word;  // up to eight bytes, which may have come in several packets

  MaybeAddress target() const { return {address, region}; }
  /// What a store stores.
  const void* source() const { return local != nullptr ? local : &word; }

  /// Adds the whole of its payload to an empty packet.
  static Copy fetch(MaybeAddress address, wire::Packet& into, std::uint32_t size) {
    // A sum is of a packet's very end, which a pad would be.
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

/// Whether copies may be put off while the application is changing its mappings.
enum class Urgency : std::uint8_t { may_wait, now };

struct CopyProgress {
  enum class Stop : std::uint8_t {
    none,
    fault,  // in the first copy that did not finish
    gone,   // the application has ended or run another program
  };

  std::size_t finished = 0;
  Stop stop = Stop::none;
};

struct WindowBinding {
  std::uint32_t window;  // any of its keys
  std::uint32_t key;     // the new one, of which the low byte counts
  std::uint32_t region;
  std::uint32_t access;
  std::uint64_t address;
  std::uint64_t length;
};

/// Who uses a key.
struct KeyUser {
  PdId pd{};
  wire::Qpn qp{};
};

class Memory : public Interface {
 public:
  /// The application's address of a range, if key, domain, bounds and `ibv_access_flags` allow.
  virtual MaybeAddress translate(KeyUser user, const Sge& sge, unsigned access) const = 0;
  /// These two return whether it was allowed.
  virtual bool bind(KeyUser user, const WindowBinding& binding) = 0;
  virtual bool invalidate(KeyUser user, std::uint32_t key) = 0;

  /// Works through the batch in order. It may finish only a part, as a DMA engine would; the rest
  /// is then offered again, at the front of a later batch.
  virtual CopyProgress copy(std::span<const Copy> batch, Urgency urgency) = 0;
};

/// The keys that a request may use. Without memory there are none.
struct Scope {
  Memory* memory = nullptr;
  KeyUser user{};

  MaybeAddress translate(const Sge& sge, unsigned access) const {
    if (sge.length == 0) return 0;  // touches nothing, so it needs no key
    return memory != nullptr ? memory->translate(user, sge, access) : MaybeAddress{};
  }
};

}  // namespace spindrift::transport
