// An application's memory as the transport sees it: keys to check, and copies to ask for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/pinned.hpp"
#include "wire/segment.hpp"

namespace spindrift::transport {

enum class DomainId : std::uint32_t {};

/// Part of a region, in the addresses that the region was registered under.
struct Range {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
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
    store_last,  // becomes visible only after all earlier stores
    fetch_add,   // `local` points to AtomicOperands for these two
    compare_swap,
  };

  std::uint64_t address;  // in the application
  void* local;
  std::uint32_t length;
  Kind kind;

  static Copy store(std::uint64_t address, wire::ByteView bytes, Kind kind = Kind::store) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a store only reads `local`
    auto* source = const_cast<std::uint8_t*>(bytes.data());
    return {address, source, static_cast<std::uint32_t>(bytes.size()), kind};
  }
};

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
  DomainId domain{};
  wire::Qpn queue_pair{};
};

class Memory : public Interface {
 public:
  /// The application's address of a range, if key, domain, bounds and `ibv_access_flags` allow.
  virtual std::optional<std::uint64_t> translate(KeyUser user, const Range& range,
                                                 unsigned access) const = 0;
  /// These two return whether it was allowed.
  virtual bool bind(KeyUser user, const WindowBinding& binding) = 0;
  virtual bool invalidate(KeyUser user, std::uint32_t key) = 0;

  /// Works through the batch in order. It may finish only a part, as a DMA engine would; the rest
  /// is then offered again, at the front of a later batch.
  virtual CopyProgress copy(std::span<const Copy> batch) = 0;
};

/// The keys that a request may use.
struct Scope {
  Memory* memory = nullptr;
  KeyUser user{};

  std::optional<std::uint64_t> translate(const Range& range, unsigned access) const {
    if (range.length == 0) return 0;  // touches nothing, so it needs no key
    return memory != nullptr ? memory->translate(user, range, access) : std::nullopt;
  }
};

}  // namespace spindrift::transport
