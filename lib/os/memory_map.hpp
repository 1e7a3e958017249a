// A process's mappings, as its /proc/PID/maps gives them. Nothing here allocates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/address_range.hpp"
#include "os/descriptor.hpp"

namespace spindrift::os {

/// What Linux calls a virtual memory area.
struct Vma {
  AddressRange range;
  bool is_readable = false;
  bool is_writable = false;
  bool is_shared = false;
  /// A truncation or a detach can take its pages away with no word to a userfaultfd.
  bool is_of_a_file = false;
  FileId file{};
};

class MemoryMap {
 public:
  enum class Outcome : std::uint8_t { found, unmapped, unknown };
  struct Lookup {
    Outcome outcome;
    Vma vma{};
  };

  /// With no descriptor, everything is unknown.
  explicit MemoryMap(Descriptor maps = {}) : maps_(std::move(maps)) {}

  explicit operator bool() const { return bool{maps_}; }

  /// At a cost that does not depend on the other mappings. It is unknown before Linux 6.11.
  Lookup query(std::uint64_t address) const;
  /// Reads the text as far as the address, and gives up after so many lines.
  Lookup scan(std::uint64_t address, std::size_t max_lines = SIZE_MAX) const;
  /// The first of those two that knows.
  Lookup find(std::uint64_t address) const;

 private:
  Descriptor maps_;
};

/// As a lookup in this process's own map, but by trying system calls on the range: some tens of
/// them, however many mappings there are. It touches the page, and cannot tell what is a file's.
MemoryMap::Lookup probe_own_mapping(std::uint64_t address);

}  // namespace spindrift::os
