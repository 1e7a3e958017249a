#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "abi/mailbox.hpp"
#include "monitor/subject.hpp"
#include "monitor/sysfs_tree.hpp"

namespace spindrift::agent {

/// The files in which the host sees the card's device: the sysfs tree, and the counters.
class DeviceFiles : NonMovable {
 public:
  explicit DeviceFiles(std::filesystem::path sysfs_root) : root_(std::move(sysfs_root)) {}

  /// Returns nothing until there is a tree.
  std::string name() const { return device_ ? device_->name : ""; }
  /// Writes the tree, or brings it up to date.
  void describe(const abi::mailbox::Description& description);
  /// The device stays listed, so that a program that opens it can be told why that fails.
  void show_as_down();

  /// Takes the card's reply to `read_counters`.
  void set_counters(std::string_view text);
  /// Copies them into the tree.
  void write_counters() const;
  /// Returns the file that monitor::CounterView reads, once there are counters.
  const os::Descriptor& counters() const { return counters_.value().file(); }

 private:
  std::filesystem::path root_;
  std::optional<monitor::SysfsDevice> device_;
  std::optional<monitor::CounterCopy> counters_;
  std::optional<monitor::Subject> subject_;
};

}  // namespace spindrift::agent
