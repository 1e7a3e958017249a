// Says why a queue pair ran out of retries, as far as pings of many sizes can tell. They take a
// second, so it has a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "net/route_resolver.hpp"

namespace spindrift::netlink {

class Diagnoser : NonMovable {
 public:
  struct Case {
    net::Silence silence;
    std::string device;
    std::string interface;
    std::size_t sealing_overhead = 0;
  };

  /// Any thread may call this. It looks at each peer at most once in a while, and logs one line.
  void submit(Case troubled);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_cases_;
  std::deque<Case> cases_;
  std::map<wire::AddressPair, std::chrono::steady_clock::time_point> quiet_until_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace spindrift::netlink
