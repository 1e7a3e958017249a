#include "agent/server/device_files.hpp"

#include <sstream>

#include "base/mistake.hpp"
#include "base/text.hpp"
#include "monitor/recorder.hpp"

namespace spindrift::agent {
namespace {

/// The agent is root, and the card's names become parts of paths.
void require_file_name(const std::string& name) {
  if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos)
    fail_because(EPROTO, "the card gave the name ", quote(name), ", which no file can have");
}

}  // namespace

void DeviceFiles::describe(const abi::mailbox::Description& description) {
  monitor::SysfsDevice next{description};
  require_file_name(next.name);
  if (device_ && device_->name == next.name && device_->guid == next.guid)
    return monitor::update_sysfs_port(root_, device_.emplace(std::move(next)));
  device_.reset();
  subject_.reset();
  std::filesystem::remove_all(root_);
  monitor::write_sysfs_tree(root_, std::vector{next});
  device_ = std::move(next);
}

void DeviceFiles::show_as_down() {
  if (!device_) return;
  device_->is_up = false;
  monitor::update_sysfs_port(root_, *device_);
}

void DeviceFiles::set_counters(std::string_view text) {
  std::vector<std::string> names;
  std::vector<std::uint64_t> values;
  std::istringstream lines{std::string{text}};
  std::uint64_t value = 0;
  for (std::string name; lines >> name >> value;) {
    require_file_name(names.emplace_back(name));
    values.push_back(value);
  }
  if (!subject_ || subject_->counters.names() != names) {
    subject_.reset();
    subject_.emplace(name(), counters_.emplace(names), root_);
  }
  counters_.value().write(values);
}

void DeviceFiles::write_counters() const {
  if (device_ && subject_) monitor::write_counter_files(*subject_);
}

}  // namespace spindrift::agent
