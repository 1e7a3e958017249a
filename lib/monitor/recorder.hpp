// A thread that reads the links' counters, and keeps those in the sysfs trees fresh.
#pragma once

#include <map>
#include <thread>

#include "monitor/subject.hpp"

namespace spindrift::monitor {

class Recorder : NonMovable {
 public:
  /// The files are all there when it returns.
  Recorder(const Subjects& subjects, CounterBoard& board);

 private:
  void work(const std::stop_token& stop);
  void read_links();
  void write_files();

  const Subjects& subjects_;
  CounterBoard& board_;
  std::vector<std::map<std::string, std::uint64_t>> written_;  // by subject and file
  std::jthread thread_;
};

}  // namespace spindrift::monitor
