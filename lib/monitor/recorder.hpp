// A thread that reads the links' counters, and keeps those in the sysfs trees fresh.
#pragma once

#include <thread>

#include "monitor/subject.hpp"

namespace spindrift::monitor {

/// Brings the files of the subject's counters up to date.
void write_counter_files(const Subject& subject);

class Recorder : NonMovable {
 public:
  /// The files are all there when it returns.
  Recorder(const Subjects& subjects, CounterBoard& board);

 private:
  void work(const std::stop_token& stop);
  void read_links();

  const Subjects& subjects_;
  CounterBoard& board_;
  std::jthread thread_;
};

}  // namespace spindrift::monitor
