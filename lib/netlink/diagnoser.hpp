// Says why a peer does not answer, as far as the kernel's tables and pings of many sizes can tell.
// The pings take a second, so it has a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "net/route_resolver.hpp"
#include "netlink/reachability.hpp"

namespace spindrift::netlink {

class Diagnoser : NonMovable {
 public:
  struct Case {
    net::Silence silence;
    Way way;
    std::string device;
    std::string interface;
    std::size_t sealing_overhead = 0;
  };

  // Any thread may call these. Each logs at most one line for a peer in a while.

  void submit(Case troubled);
  /// Logs a cause that is known already.
  void report(const std::string& device, const wire::IpAddress& peer, const net::Trouble& trouble);
  /// Returns the latest lines about the device's peers.
  std::vector<net::Diagnosis> recent(const std::string& device) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Line {
    std::string device;
    std::string text;
    Clock::time_point time;
  };

  /// Returns whether it is the turn of that subject. The caller holds the mutex.
  bool take_turn(const std::string& subject);
  void tell(const std::string& device, const std::string& text);
  void work(const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::condition_variable_any has_cases_;
  std::deque<Case> cases_;
  std::deque<Line> lines_;
  std::map<std::string, Clock::time_point> quiet_until_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace spindrift::netlink
