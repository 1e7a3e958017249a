#pragma once

#include <stdexcept>

namespace spindrift::app {

/// A mistake on the command line or in a configuration. Its text is the whole message.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace spindrift::app
