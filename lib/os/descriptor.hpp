#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace spindrift::os {

/// Owns a file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

Descriptor duplicate(int original);

/// A device and an inode.
using FileId = std::pair<std::uint64_t, std::uint64_t>;
FileId id_of(int descriptor);
inline FileId id_of(const Descriptor& file) { return id_of(file.get()); }

/// A name for whatever the descriptor refers to.
std::string path_of(int descriptor);
void write_all(int descriptor, std::string_view text);
/// From the start of the file.
std::string read_all(int descriptor);
/// Readable once the process has ended. Gives none if it already has, or on an old kernel.
Descriptor watch_process(pid_t process);

}  // namespace spindrift::os
