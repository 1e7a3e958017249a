#include "netlink/diagnoser.hpp"

#include <fmt/format.h>

#include "base/allocation.hpp"
#include "netlink/path_mtu.hpp"
#include "os/log.hpp"
#include "transport/attributes.hpp"

namespace spindrift::netlink {
namespace {

constexpr auto quiet_time = 10s;
constexpr std::size_t max_recent_peers = 16;

std::string diagnosis(const Diagnoser::Case& troubled) {
  const std::size_t mtu = transport::mtu_bytes(troubled.silence.mtu);
  const std::size_t needed = mtu + wire::max_ip_overhead + troubled.sealing_overhead;
  if (!may_ping()) {
    return fmt::format("`spindrift doctor {}` checks the paths to it, and their MTU",
                       troubled.silence.ends.peer.to_string());
  }
  const auto measured = measure_path_mtu(troubled.silence.ends, troubled.interface, needed);
  if (!measured) {
    return fmt::format(
        "It answers no ping. If small messages get through, check the path's MTU: RoCE MTU {} "
        "needs {}",
        mtu, needed);
  }
  if (*measured < needed) {
    return fmt::format(
        "The path's MTU is {0}, and RoCE MTU {1} needs {2}. Raise the MTU all along the path, or "
        "set that of {3} to {0}",
        *measured, mtu, needed, troubled.interface);
  }
  return "It answers pings of full size, so its queue pair may have gone, or UDP port 4791 be "
         "blocked";
}

}  // namespace

void Diagnoser::submit(Case troubled) {
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock{mutex_};
  std::erase_if(quiet_until_, [&](const auto& entry) { return entry.second < now; });
  if (quiet_until_.size() < max_recent_peers && cases_.size() < max_recent_peers &&
      quiet_until_.emplace(troubled.silence.ends, now + quiet_time).second) {
    cases_.push_back(std::move(troubled));
    has_cases_.notify_one();
  }
}

void Diagnoser::work(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  while (has_cases_.wait(lock, stop, [&] { return !cases_.empty(); }) && !stop.stop_requested()) {
    const Case troubled = std::move(cases_.front());
    cases_.pop_front();
    lock.unlock();
    try_allocating([&] {
      os::log(fmt::format("{}: a request ran out of retries to {}. {}", troubled.device,
                          troubled.silence.ends.peer.to_string(), diagnosis(troubled)));
    });
    lock.lock();
  }
}

}  // namespace spindrift::netlink
