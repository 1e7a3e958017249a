#pragma once

#include <stdexcept>
#include <string>

namespace spindrift {

/// Something that a user gave. Whoever catches it adds where it was given.
class BadValue : public std::invalid_argument {
 public:
  BadValue(const std::string& problem, const std::string& expected)
      : std::invalid_argument(problem + "; expected " + expected) {}

  void say_where(const std::string& place) {
    std::invalid_argument::operator=(std::invalid_argument{place + ": " + what()});
  }
};

}  // namespace spindrift
