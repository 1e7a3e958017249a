#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "base/units.hpp"
#include "os/descriptor.hpp"

namespace spindrift::perf {

/// This is thrown when a signal ends a wait.
struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("interrupted") {}
};

class LineReader {
 public:
  /// `stop` becomes readable when a signal has come.
  LineReader(int descriptor, const os::Descriptor& stop) : descriptor_(descriptor), stop_(stop) {}

  /// Gives none if the time runs out first, or at the end.
  std::optional<std::string> read(std::optional<Duration> limit);
  bool has_ended() const { return has_ended_ && pending_.empty(); }

 private:
  int descriptor_;
  const os::Descriptor& stop_;
  std::string pending_;
  bool has_ended_ = false;
};

}  // namespace spindrift::perf
