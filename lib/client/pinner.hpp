// A card reaches only the memory that its host has pinned and given I/O addresses.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/non_movable.hpp"
#include "client/io_window.hpp"
#include "os/descriptor.hpp"

namespace spindrift::client {

/// Maps whole pages of this process at I/O addresses.
class Iommu : public Interface {
 public:
  /// Returns an errno.
  virtual int map(AddressRange pages, std::uint64_t io_address, bool is_writable) = 0;
  virtual bool unmap(AddressRange io_addresses) = 0;
};

std::unique_ptr<Iommu> vfio_iommu(os::Descriptor container);

/// Pins one context's memory in its window. Any thread may use it.
class Pinner : NonMovable {
 public:
  /// The card can reach the pages until this is destroyed, whatever becomes of their addresses.
  class Pin : NonMovable {
   public:
    /// Pins the pages that the range touches. Throws a Mistake with ENOMEM at a limit, and EFAULT
    /// if Linux will not pin them.
    Pin(Pinner& pinner, AddressRange range, bool is_writable);
    ~Pin();

    /// It is that of the range's first byte.
    std::uint64_t io_address() const { return io_address_; }
    bool is_writable() const { return is_writable_; }

   private:
    Pinner& pinner_;
    AddressRange slot_;
    AddressRange mapped_;
    std::uint64_t io_address_ = 0;
    bool is_writable_;
  };

  /// So much of the window's start is kept for pin_at_start().
  static constexpr std::uint64_t start_size = 64 << 10;

  Pinner(std::unique_ptr<Iommu> iommu, AddressRange window);

  std::uint64_t start() const { return start_; }
  /// These whole pages stay until the agent unmaps the window.
  void pin_at_start(AddressRange pages);
  /// From now on nothing is unmapped, since the window is the parent's or the agent's.
  void forsake() { is_forsaken_ = true; }

  /// Returns the length of the longest range that is sure to fit in an empty window of this size.
  static std::uint64_t max_length(std::uint64_t window_size);

 private:
  /// Returns a slot, and where in it the pages go.
  std::pair<AddressRange, std::uint64_t> find_room(AddressRange pages);
  void give_back(AddressRange slot) noexcept;

  std::unique_ptr<Iommu> iommu_;
  std::uint64_t start_;
  std::atomic<bool> is_forsaken_ = false;
  std::mutex mutex_;
  IoWindow window_;
};

/// Returns the whole pages that the range touches.
AddressRange pages_of(AddressRange range);
/// Returns how much this process may pin in all, or none if it is not limited.
std::optional<std::uint64_t> memlock_limit();
/// Throws as a Pin would, if the size alone is past the memlock limit.
void check_memlock_limit(std::uint64_t size);

}  // namespace spindrift::client
