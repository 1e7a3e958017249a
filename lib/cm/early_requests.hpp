// A server often tells its client to connect just before it listens, as perftest and qperf do. So a
// request that finds no listener waits a little for one, before it is rejected.
#pragma once

#include <deque>
#include <functional>

#include "cm/connection.hpp"

namespace spindrift::cm {

class EarlyRequests final : Timer {
 public:
  struct Request {
    Connection::Path path;
    wire::CmMessage message;
  };

  /// This is 100 ms, and half as much again for a server that has to wait for its CPU.
  static constexpr Duration max_wait = 150ms;
  /// Anyone on the network can send requests.
  static constexpr std::size_t max_count = 1024;

  explicit EarlyRequests(Context& context) : Timer(context.timers), context_(context) {}

  std::size_t size() const { return waiting_.size(); }
  /// Returns false if there is no room, or if the request has had its wait. One that is repeated
  /// keeps its place.
  bool hold(const Request& request);
  /// Forgets the request that a REJ gives up, and returns whether there was one.
  bool withdraw(const Connection::Path& path, const wire::CmMessage& rejection);
  /// Offers each request in turn, and forgets those for which `take` returns true.
  void offer(const std::function<bool(const Request&)>& take);

 private:
  struct Waiting {
    Request request;
    Instant deadline;
  };

  using List = std::deque<Waiting>;  // The oldest comes first.

  static List::iterator find(List& list, const Connection::Path& path, std::uint32_t id);
  void on_timer(Instant now) override;

  Context& context_;
  List waiting_;
  /// A repeat may cross its REJ. If that were held, a listener would get a request that is dead.
  List rejected_;
};

}  // namespace spindrift::cm
