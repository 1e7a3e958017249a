// Runs, as the client directs and reports them.
#pragma once

#include "perf/protocol.hpp"
#include "perf/report.hpp"

namespace spindrift::app::perf {

struct OutputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// To standard output. Throws OutputError.
void print(const std::string& text);

class Client : NonMovable {
 public:
  Client(Backend& backend, Server& server, bool as_json)
      : backend_(backend), server_(server), as_json_(as_json) {}

  /// Throws UsageError if no run could have these.
  void check(const Settings& settings) const { check_together(settings, backend_.is_emulated()); }
  /// Without a duration it goes on until stopped, and without an interval it is silent meanwhile.
  void start(const Settings& settings);
  bool is_running() const { return current_ != nullptr; }
  bool will_end() const { return is_running() && current_->run.plan().settings.duration; }

  /// Attends to the run until it ends, which a signal makes it do early.
  void wait(const os::Descriptor& signals);

  // While it is running. If one of these throws, the run is over.
  /// Prints the line that is due, or ends the run. Returns how soon to call again.
  Duration attend();
  /// These two print the figures since the start or the last clear().
  void show();
  void stop();
  void clear();

 private:
  struct Current {
    Current(Backend& backend, Server& server, const Settings& settings, bool as_json);
    Duration age() const { return RealClock::now() - started; }

    Run run;
    Server::Prepared prepared;
    Report report;
    RealTime started;
    Duration next_line;
    Reading first;
    Reading latest;  // at the last line
  };

  Reading read();
  void finish(const Reading& last);

  Backend& backend_;
  Server& server_;
  bool as_json_;
  std::unique_ptr<Current> current_;
};

}  // namespace spindrift::app::perf
