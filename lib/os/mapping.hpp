#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "os/descriptor.hpp"

namespace spindrift::os {

/// Owns a range of mapped memory, or none.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  /// Zeroed and private, at `hint` if there is room.
  static Mapping anonymous(std::size_t size, void* hint = nullptr);
  static constexpr std::size_t huge_page = 2 << 20;
  /// Zeroed and private, in a transparent huge page if Linux has one. A fork does not copy it.
  static Mapping one_huge_page();
  /// All of a file from create_shared_memory(). Any other is refused with EINVAL, since its owner
  /// could shrink it and so crash us.
  static Mapping shared(const Descriptor& file);
  /// All of a file that is only to be read.
  static Mapping read_only(const Descriptor& file);
  /// Makes a memory file that only this mapping can write to.
  static std::pair<Mapping, Descriptor> for_readers(const char* name, std::size_t size);
  /// The rings that a socket shares with the kernel.
  static Mapping of_socket(int socket, std::size_t size);

  std::span<std::byte> bytes() const { return bytes_; }
  /// Gives up the range without unmapping it.
  void forget() { bytes_ = {}; }

 private:
  Mapping(void* start, std::size_t size);

  std::span<std::byte> bytes_;
};

/// A zeroed memory file that is sealed against shrinking.
Descriptor create_shared_memory(const char* name, std::size_t size);

}  // namespace spindrift::os
