// How the transport reaches an application's memory: it asks for copies, and is told later that
// they are done. It sends and completes nothing that depends on a copy before then.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/pinned.hpp"
#include "base/units.hpp"
#include "wire/packet.hpp"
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

struct WorkRequest;
class CopyListener;

/// Says what a group of copies was for. A job may have none, and then only keeps its place in line.
struct CopyJob {
  CopyListener* listener = nullptr;
  wire::Packet packet{};  // being filled, or being stored from
  WorkRequest* request = nullptr;
  wire::Psn psn{};
  std::optional<Bytes> charge{};  // set if the packet is to be sent afterwards
};

enum class CopyOutcome : std::uint8_t {
  done,
  faulted,    // the application has unmapped or protected the memory
  cancelled,  // an earlier job of this listener faulted, or the application is gone
};

class CopyListener : public Interface {
 public:
  virtual void on_copied(CopyJob& job, CopyOutcome outcome) = 0;
};

class Memory : public Interface {
 public:
  /// The application's address of a range, if key, domain, bounds and `ibv_access_flags` allow.
  virtual std::optional<std::uint64_t> translate(DomainId domain, const Range& range,
                                                 unsigned access) const = 0;
  /// Jobs take effect, and are reported, in the order in which they were submitted.
  virtual void submit(CopyJob job, std::span<const Copy> copies) = 0;
};

}  // namespace spindrift::transport
