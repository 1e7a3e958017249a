#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "monitor/counter_board.hpp"

namespace spindrift::monitor {

/// A device, as threads that are not its cores may know it.
struct Subject {
  Subject(engine::Device& device, const CounterBoard& board, std::filesystem::path root)
      : name(device.config().name),
        interface(device.link_state().interface),
        is_tenant(device.is_tenant()),
        counters(board.file_of(device)),
        sysfs_root(std::move(root)) {}
  /// This one is a card's tenant, on its host.
  Subject(std::string tenant, const CounterCopy& copy, std::filesystem::path root)
      : name(std::move(tenant)),
        is_tenant(true),
        counters(copy.file()),
        sysfs_root(std::move(root)) {}

  std::string name;
  std::string interface;
  bool is_tenant;
  CounterView counters;
  std::filesystem::path sysfs_root;
  /// Brings the device's LinkCounters up to date. An adapter may be slow to answer.
  std::function<void()> ask_link{};
  /// These are the values in its sysfs files. Once it is among the Subjects, only the recorder uses
  /// them.
  mutable std::map<std::string, std::uint64_t> written{};
};

/// The control thread changes the list while the monitors' threads read it. No core uses it.
class Subjects : NonMovable {
 public:
  void add(Subject subject) {
    const std::lock_guard lock{mutex_};
    all_.push_back(std::move(subject));
  }
  /// Afterwards no thread reads its counters, or writes its files.
  void remove(const std::string& name) {
    const std::lock_guard lock{mutex_};
    all_.remove_if([&](const Subject& subject) { return subject.name == name; });
  }
  void for_each(auto&& visit) const {
    const std::shared_lock lock{mutex_};
    for (const Subject& subject : all_) visit(subject);
  }

 private:
  mutable std::shared_mutex mutex_;
  std::list<Subject> all_;
};

}  // namespace spindrift::monitor
