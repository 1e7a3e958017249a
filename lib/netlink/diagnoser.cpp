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

std::string what_pings_show(const Diagnoser::Case& troubled) {
  const std::size_t mtu = transport::mtu_bytes(troubled.silence.mtu);
  const std::size_t needed = mtu + wire::max_ip_overhead + troubled.sealing_overhead;
  const std::string doctor = fmt::format("`spindrift doctor {}`", troubled.way.peer.to_string());
  if (!may_ping()) return doctor + " checks the paths to it, and their MTU";
  const auto measured = measure_path_mtu(troubled.silence.ends, troubled.way.exit, needed);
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
  return "It answers pings of full size, so its queue pair may have gone, or RoCE does not reach "
         "it. " +
         doctor + " tells which";
}

}  // namespace

bool Diagnoser::take_turn(const std::string& subject) {
  const auto now = Clock::now();
  std::erase_if(quiet_until_, [&](const auto& entry) { return entry.second < now; });
  return quiet_until_.size() < max_recent_peers &&
         quiet_until_.emplace(subject, now + quiet_time).second;
}

void Diagnoser::submit(Case troubled) {
  const std::lock_guard lock{mutex_};
  if (cases_.size() < max_recent_peers &&
      take_turn(troubled.way.source.to_string() + ' ' + troubled.way.peer.to_string())) {
    cases_.push_back(std::move(troubled));
    has_cases_.notify_one();
  }
}

void Diagnoser::report(const std::string& device, const wire::IpAddress& peer,
                       const net::Trouble& trouble) {
  if (const std::lock_guard lock{mutex_}; !take_turn(device + ' ' + peer.to_string())) return;
  tell(device, trouble.to_string());
}

void Diagnoser::tell(const std::string& device, const std::string& text) {
  os::log(device + ": " + text);
  const std::lock_guard lock{mutex_};
  lines_.push_back({device, text, Clock::now()});
  if (lines_.size() > max_recent_peers) lines_.pop_front();
}

std::vector<net::Diagnosis> Diagnoser::recent(const std::string& device) const {
  std::vector<net::Diagnosis> found;
  const std::lock_guard lock{mutex_};
  for (const Line& line : lines_) {
    if (line.device == device) found.push_back({Clock::now() - line.time, line.text});
  }
  return found;
}

void Diagnoser::work(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  while (has_cases_.wait(lock, stop, [&] { return !cases_.empty(); }) && !stop.stop_requested()) {
    const Case troubled = std::move(cases_.front());
    cases_.pop_front();
    lock.unlock();
    try_allocating([&] {
      tell(troubled.device, fmt::format("a request ran out of retries to {}. {}",
                                        troubled.way.peer.to_string(), what_pings_show(troubled)));
    });
    lock.lock();
  }
}

}  // namespace spindrift::netlink
