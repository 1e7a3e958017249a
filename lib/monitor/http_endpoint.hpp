// A thread that answers `GET /metrics`, and closes each connection after one request.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <string>
#include <thread>

#include "base/non_movable.hpp"
#include "os/alarm.hpp"

namespace spindrift::monitor {

class HttpEndpoint : NonMovable {
 public:
  using Metrics = std::function<std::string(bool with_tenants)>;

  HttpEndpoint(os::Descriptor listener, Metrics metrics);

 private:
  struct Visit {
    os::Descriptor socket;
    std::string request{};
    std::string unsent{};
  };

  void serve();
  void accept();
  /// Returns whether there is more to do.
  bool advance(Visit& visit) const;
  std::string answer(const Visit& visit) const;

  os::Descriptor listener_;
  Metrics metrics_;
  os::Descriptor stop_ = os::create_alarm();
  std::deque<Visit> visits_;  // oldest first
  std::jthread thread_;
};

}  // namespace spindrift::monitor
