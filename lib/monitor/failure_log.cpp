#include "monitor/failure_log.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include "base/allocation.hpp"
#include "os/log.hpp"

namespace spindrift::monitor {
namespace {

constexpr Duration time_for_a_line = 100ms;
constexpr int max_lines_at_once = 1000;

bool log_has_room() {
  pollfd log{STDERR_FILENO, POLLOUT, 0};
  return ::poll(&log, 1, 0) > 0 && log.revents == POLLOUT;
}

std::string describe(const transport::FailedRequest& request) {
  if (request.opcode == nullptr) return "";
  std::string text = fmt::format("; {}", request.opcode);
  const auto add = [&](const char* key, const transport::Sge& range) {
    text += fmt::format(", {} {:#x} for {} bytes at {:#x}", key, range.key, range.length,
                        range.address);
  };
  if (request.window) text += fmt::format(", window's key {:#x}", *request.window);
  if (request.remote) add("rkey", *request.remote);
  if (request.local) add("lkey", *request.local);
  return text;
}

}  // namespace

bool FailureLog::Ration::take() {
  const auto now = std::chrono::steady_clock::now();
  if (used_until + time_for_a_line > now + max_lines_at_once * time_for_a_line) return false;
  used_until = std::max(used_until, now) + time_for_a_line;
  return true;
}

bool FailureLog::add(std::string_view device, std::string_view holder,
                     const engine::QueuePairStatus& failed,
                     const transport::FailedRequest& request) {
  const bool was_asked = failed.failure.cause == transport::Failure::Cause::asked;
  if (was_asked && scope_ == Scope::unasked) return false;
  Ration& ration = rations_[was_asked ? 1 : 0];
  if (ration.waiting.size() >= max_lines_at_once) {
    ++ration.left_out;
    return false;
  }
  ration.waiting.push({std::string{device}, std::string{holder}, failed, request});
  return true;
}

void FailureLog::flush() {
  for (Ration& ration : rations_) {
    for (; ration.waiting.front() != nullptr; ration.waiting.pop()) {
      const auto write = [&] { ration.write(*ration.waiting.front()); };
      if (!ration.take() || !log_has_room() || !try_allocating(write)) ++ration.left_out;
    }
  }
}

void FailureLog::Ration::write(const Line& line) {
  const auto& [device, holder, failed, request] = line;
  const std::string peer =
      failed.peer ? fmt::format(" to {:#x} at {}", static_cast<std::uint32_t>(failed.peer->number),
                                failed.peer->address.to_string())
                  : "";
  const std::uint64_t missing = left_out.exchange(0);
  os::log(fmt::format("{}: queue pair {:#x} ({}{}) of {} is in {}: {}{}{}", device,
                      static_cast<std::uint32_t>(failed.number), failed.type_name(), peer, holder,
                      failed.state_name(), failed.failure.explanation(), describe(request),
                      missing > 0 ? fmt::format(" ({} earlier lines left out)", missing) : ""));
}

}  // namespace spindrift::monitor
