#include "perf/client.hpp"

#include <algorithm>

#include "os/entropy.hpp"
#include "os/poller.hpp"

namespace spindrift::app {
namespace {

/// A failure at either end is noticed within this time.
constexpr Duration max_silence = 1s;

perf::Server::Prepared connect(perf::Run& run, perf::Server& server) {
  perf::Server::Prepared prepared = server.prepare(run.plan(), run.peer_info());
  run.connect(prepared.peer_info);
  return prepared;
}

}  // namespace

void print(const std::string& text) {
  try {
    os::write_all(STDOUT_FILENO, text);
  } catch (const std::system_error& error) {
    throw OutputError{"standard output: " + error.code().message()};
  }
}

PerfClient::Current::Current(perf::Port& port, perf::Server& server, const perf::Settings& settings,
                             bool as_json)
    : run(port, settings, os::random_bits(), perf::Side::client),
      prepared(connect(run, server)),
      report(run.plan(), run.setup_cost(), prepared.cost, prepared.peer_info.cores, as_json),
      next_line(settings.interval.value_or(max_silence)) {
  print(report.heading());
  server.start();
  run.start();
  // The two ends did not start together, so their tallies count from here.
  first = latest = {run.tally(), server.tally()};
  started = perf::RealClock::now();
}

void PerfClient::start(const perf::Settings& settings) {
  current_ = std::make_unique<Current>(port_, server_, settings, as_json_);
}

Reading PerfClient::read() {
  try {
    // The server's tally comes first, because this end sees wrong data there only as silence.
    const perf::Tally theirs = server_.tally();
    return {current_->run.tally(), theirs};
  } catch (...) {
    current_.reset();
    try {
      server_.finish();
    } catch (const std::runtime_error& error) {
      static_cast<void>(error);  // The first failure is the one to tell.
    }
    throw;
  }
}

Duration PerfClient::attend() {
  Current& current = *current_;
  const perf::Settings& settings = current.run.plan().settings;
  const Duration end = settings.duration.value_or(Duration::max());
  const Duration due = std::min(current.next_line, end);
  if (const Duration left = due - current.age(); left > Duration{}) return left;

  const Reading now = read();
  const Duration step = settings.interval.value_or(max_silence);
  // After a pause, one line covers several intervals, and has the time of the last.
  const Duration reached = current.age() / step * step;
  if (settings.interval)
    print(current.report.add_interval(now.since(current.latest), std::max(due, reached)));
  current.latest = now;
  current.next_line = reached + step;
  if (due == end) finish(now);
  return {};
}

void PerfClient::wait(const os::Descriptor& signals) {
  while (is_running()) {
    if (os::wait_readable(signals, attend()) && is_running()) stop();
  }
}

void PerfClient::show() {
  const Reading now = read();
  print(current_->report.summary(now.since(current_->first)));
}

void PerfClient::stop() { finish(read()); }

void PerfClient::clear() {
  const Reading now = read();
  current_->first = current_->latest = now;
  current_->report.clear();
}

void PerfClient::finish(const Reading& last) {
  const std::string summary = current_->report.summary(last.since(current_->first));
  current_.reset();
  server_.finish();
  print(summary);
}

}  // namespace spindrift::app
