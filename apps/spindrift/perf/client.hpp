// The client starts and stops runs, and prints their reports as they fall due.
#pragma once

#include "perf/protocol.hpp"
#include "perf/report.hpp"

namespace spindrift::app {

struct OutputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// Writes to standard output. Throws OutputError.
void print(const std::string& text);

class PerfClient : NonMovable {
 public:
  PerfClient(perf::Port& port, perf::Server& server, bool as_json)
      : port_(port), server_(server), as_json_(as_json) {}

  /// Throws UsageError if no run could have these.
  void check(const perf::Settings& settings) const {
    check_together(settings, port_.is_emulated());
  }
  /// Without a duration it goes on until stopped, and without an interval it is silent meanwhile.
  void start(const perf::Settings& settings);
  bool is_running() const { return current_ != nullptr; }
  bool will_end() const { return is_running() && current_->run.plan().settings.duration; }

  /// Attends to the run until it ends, which a signal makes it do early.
  void wait(const os::Descriptor& signals);

  // The rest need a run that is going. If one of these throws, the run is over.
  /// Prints the line that is due, or ends the run. Returns how soon to call again.
  Duration attend();
  /// These two print the figures since the start or the last clear().
  void show();
  void stop();
  void clear();

 private:
  struct Current {
    Current(perf::Port& port, perf::Server& server, const perf::Settings& settings, bool as_json);
    Duration age() const { return perf::RealClock::now() - started; }

    perf::Run run;
    perf::Server::Prepared prepared;
    PerfReport report;
    perf::RealTime started;
    Duration next_line;
    Reading first;
    Reading latest;  // The last line was printed at this.
  };

  Reading read();
  void finish(const Reading& last);

  perf::Port& port_;
  perf::Server& server_;
  bool as_json_;
  std::unique_ptr<Current> current_;
};

}  // namespace spindrift::app
