#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

namespace spindrift::config {

/// A mistake on the command line or in a configuration. Its text is the whole message.
class UsageError : public std::runtime_error {
 public:
  explicit UsageError(std::string text) : std::runtime_error(on_one_line(std::move(text))) {}

 private:
  /// It may quote what the user gave.
  static std::string on_one_line(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char each) { return each < ' '; }, ' ');
    return text;
  }
};

}  // namespace spindrift::config
