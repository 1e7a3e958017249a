// Counters in shared memory. Each core copies its own there between bursts, so any number of
// readers can look as often as they like, and no core stops for them.
//
// A device's file has a header, the names, and a row of values for each core and for the link.
#pragma once

#include <atomic>
#include <list>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "os/alarm.hpp"
#include "os/mapping.hpp"

namespace spindrift::monitor {

/// Reads one device's file.
class CounterView {
 public:
  explicit CounterView(const os::Descriptor& file);

  const std::vector<std::string>& names() const { return names_; }
  /// Returns the values in the order of the names, summed over the rows.
  std::vector<std::uint64_t> read() const;

 private:
  os::Mapping mapping_;
  std::vector<std::string> names_;
};

/// A file for the counters of a device that is on another machine.
class CounterCopy {
 public:
  explicit CounterCopy(const std::vector<std::string>& names);

  const os::Descriptor& file() const { return shared_.second; }
  /// Takes a value for each name.
  void write(const std::vector<std::uint64_t>& values) const;

 private:
  std::pair<os::Mapping, os::Descriptor> shared_;
};

class CounterBoard : NonMovable {
 public:
  /// While one lives, the links' counters are wanted every millisecond.
  class Sampler : NonMovable {
   public:
    explicit Sampler(CounterBoard& board) : board_(board) {
      ++board.samplers_;
      os::ring(board.on_sampler_);
    }
    ~Sampler() { --board_.samplers_; }

   private:
    CounterBoard& board_;
  };

  /// It starts with the devices that the engine has now.
  explicit CounterBoard(const engine::Engine& engine);

  // The control thread calls these two for a tenant that comes or goes later.
  void add(const engine::Device& tenant);
  void remove(const engine::Device& tenant);

  /// Call it on that core's thread.
  void publish(engine::CoreIndex core);
  /// Any one thread may call this.
  void publish_links();

  const os::Descriptor& file_of(const engine::Device& device) const;
  bool is_sampled() const { return samplers_ > 0; }
  /// Returns an alarm that rings for each new sampler.
  const os::Descriptor& on_sampler() const { return on_sampler_; }

 private:
  struct Sheet {
    const engine::Device& device;
    os::Mapping mapping;
    os::Descriptor file;
    std::size_t first_of_link;
  };

  void add_sheet(std::list<Sheet>& sheets, const engine::Device& device);

  std::list<Sheet> first_sheets_;  // These never change, so any thread may read them.
  std::list<Sheet> later_sheets_;
  std::vector<std::vector<const Sheet*>> by_core_;  // Only that core's messages change each.
  std::atomic<int> samplers_ = 0;
  os::Descriptor on_sampler_ = os::create_alarm();
};

}  // namespace spindrift::monitor
