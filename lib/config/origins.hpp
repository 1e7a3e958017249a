#pragma once

#include <map>
#include <string>

#include "base/bad_value.hpp"
#include "config/usage_error.hpp"

namespace spindrift::config {

/// This records where each key of a table was given, so that a later message can point there.
class Origins {
 public:
  Origins() = default;
  explicit Origins(std::string table) : table_(std::move(table)) {}

  void add(const std::string& key, std::string origin) { keys_[key] = std::move(origin); }
  bool has(const std::string& key) const { return keys_.contains(key); }
  /// A key that was not given has its table's origin.
  const std::string& of(const std::string& key) const { return has(key) ? keys_.at(key) : table_; }
  /// Throws UsageError.
  [[noreturn]] void refuse(const std::string& key, const std::string& problem,
                           const std::string& expected) const {
    throw UsageError{of(key) + ": " + BadValue{problem, expected}.what()};
  }

 private:
  std::string table_;
  std::map<std::string, std::string> keys_;
};

}  // namespace spindrift::config
