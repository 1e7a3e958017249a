#include "perf/line_reader.hpp"

#include <algorithm>
#include <array>

#include "os/error.hpp"
#include "os/poller.hpp"

namespace spindrift::perf {
namespace {

/// A line has room for the numbers of all queue pairs.
constexpr std::size_t max_line = 4 << 20;

}  // namespace

std::optional<std::string> LineReader::read(std::optional<Duration> limit) {
  using namespace std::chrono;
  const auto end = steady_clock::now() + limit.value_or(Duration{});
  while (!has_ended_ && pending_.find('\n') == std::string::npos) {
    std::optional<Duration> left;
    if (limit) left = end - steady_clock::now();
    std::array waiting{pollfd{stop_.get(), POLLIN, 0}, pollfd{descriptor_, POLLIN, 0}};
    if (os::check(os::poll_within(waiting, left), "poll") == 0) return {};
    if (waiting.front().revents != 0) throw Interrupted{};
    std::array<char, 65536> piece;
    const ssize_t size = ::read(descriptor_, piece.data(), piece.size());
    has_ended_ = size <= 0;
    pending_.append(piece.data(), std::max<ssize_t>(size, 0));
    if (pending_.size() > max_line) {
      pending_.clear();
      has_ended_ = true;
      throw std::runtime_error("a line is too long; expected at most 4 MiB");
    }
  }
  if (pending_.empty()) return {};
  std::string line = pending_.substr(0, pending_.find('\n'));
  pending_.erase(0, line.size() + 1);
  return line;
}

}  // namespace spindrift::perf
