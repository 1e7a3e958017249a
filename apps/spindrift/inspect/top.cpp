#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "inspect/commands.hpp"
#include "inspect/terminal.hpp"
#include "inspect/views.hpp"
#include "table.hpp"

namespace spindrift::app::inspect {
namespace {

using Clock = std::chrono::steady_clock;

/// With more, the engine would take long to list their paths.
constexpr std::size_t max_channels_with_paths = 64;

/// Turns counts into rates, by remembering those of the last picture.
class Rates {
 public:
  void begin_picture() {
    const Clock::time_point before = std::exchange(time_, Clock::now());
    seconds_ = to_seconds(time_ - before);
    is_first_ = counts_.empty();
    earlier_ = std::exchange(counts_, {});
  }

  /// A second. A channel's counts start again with it.
  double of(const std::string& key, double count) {
    counts_[key] = count;
    const double before = earlier_[key];
    return is_first_ ? 0 : (count - (count >= before ? before : 0)) / seconds_;
  }

 private:
  Clock::time_point time_;
  double seconds_ = 0;
  bool is_first_ = true;
  std::map<std::string, double> earlier_;
  std::map<std::string, double> counts_;
};

std::string brief(double count) {
  if (count >= 1e6) return fmt::format("{:.1f}M", count / 1e6);
  return count >= 1e4 ? fmt::format("{:.0f}k", count / 1e3) : fmt::format("{:.0f}", count);
}

std::string share(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "-";
}

std::string devices_of(const Json& all, Rates& rates) {
  Table table{{"DEVICE", "STATE", "TX-Gbit/s", "RX-Gbit/s"}};
  for (const Signal& signal : signals()) table.front().emplace_back(signal.title);
  for (const Json& device : all.at("devices")) {
    const std::string name = text(device.at("name"));
    const Json& counters = device.at("counters");
    auto& row = table.emplace_back(std::vector{name, text(device.at("state"))});
    for (const char* bytes : {"tx_bytes", "rx_bytes"})
      row.push_back(
          fmt::format("{:.3f}", 8e-9 * rates.of(name + " " + bytes, number(counters, bytes))));
    for (const Signal& signal : signals())
      row.push_back(
          brief(rates.of(name + " " + signal.title, static_cast<double>(signal.in(counters)))));
  }
  return aligned(std::move(table), 2);
}

std::string health_of(const Json& channel, const std::string& key, Rates& rates) {
  std::string marks;
  for (const Json& path : channel.value("paths", Json::array())) {
    const std::string own = key + text(path.at("source_port"));
    char mark = '_';
    for (const auto& [count, sign] : {std::pair{"sent", '.'}, {"marked", 'e'}, {"lost", '!'}}) {
      if (rates.of(own + count, number(path, count)) > 0) mark = sign;
    }
    marks += path.at("state") == "retired" ? 'X' : mark;
  }
  return marks;
}

/// The busiest first.
std::string peers_of(const Json& channels, Rates& rates) {
  std::multimap<double, std::vector<std::string>, std::greater<>> rows;
  for (const Json& channel : channels) {
    std::string key;
    for (const char* part : {"device", "peer", "local", "core", "peer_core", "traffic_class"})
      key += text(channel.at(part)) + " ";
    const auto rate = [&](const char* count) {
      return rates.of(key + count, number(channel, count));
    };
    const double sent = rate("sent");
    const double used = number(channel, "paths_used");
    rows.insert(
        {sent,
         {text(channel.at("device")), text(channel.at("peer")),
          text(channel.value("protection", Json{})), brief(sent),
          time_text(number(channel, "round_trip_ns")), brief(number(channel, "window_bytes")),
          share(rate("lost"), sent), share(rate("marked"), sent),
          fmt::format("{}/{}", std::max(used - number(channel, "paths_retired"), 0.0), used),
          channel.at("state") == "open" ? health_of(channel, key, rates) : "greeting"}});
  }
  Table table{{"DEVICE", "PEER", "PROTECTION", "PACKETS", "RTT", "WINDOW", "LOSS", "ECN", "PATHS",
               "HEALTH"}};
  for (auto& [sent, row] : rows) table.push_back(std::move(row));
  return aligned(std::move(table), 3, 1);
}

/// A peer whose key does not match may never get as far as a channel.
std::string troubles_of(const Json& all) {
  constexpr std::size_t max_lines = 3;
  std::vector<std::string> lines;
  for (const Json& device : all.at("devices")) {
    for (const Json& peer : device.value("peers", Json::array())) {
      if (peer.at("trouble").is_null() || lines.size() == max_lines) continue;
      lines.push_back(fmt::format("{}: {} {}\n", text(device.at("name")), text(peer.at("peer")),
                                  text(peer.at("trouble"))));
    }
  }
  return fmt::format("{}", fmt::join(lines, ""));
}

}  // namespace

void top(const Request& request) {
  if (::isatty(STDIN_FILENO) == 0 || ::isatty(STDOUT_FILENO) == 0)
    throw config::UsageError{
        "top: this is no terminal; expected one, or `spindrift stat --interval 1s`"};
  std::size_t channel_count =
      rows_of(diagnostics::statistics(request.device, {}), View::peer).size();
  Terminal terminal;
  Rates rates;
  for (auto event = Terminal::Event::timeout; event != Terminal::Event::quit;) {
    const Json all = diagnostics::statistics(
        request.device, {.with_paths = channel_count <= max_channels_with_paths ? 1U : 0U});
    const Json channels = rows_of(all, View::peer);
    channel_count = channels.size();
    rates.begin_picture();
    const std::string picture = fmt::format(
        "spindrift top: {} clients, {} channels. Counts are for a second. q quits.\n"
        "Paths: . clean  e marked  ! losing  X retired  _ idle\n{}\n\t{}\n\t{}",
        all.at("clients").size(), channel_count, troubles_of(all), devices_of(all, rates),
        peers_of(channels, rates));
    const auto next = Clock::now() + request.interval.value_or(1s);
    do {
      Terminal::show(picture);
      event = terminal.wait(next - Clock::now());
    } while (event == Terminal::Event::redraw);
  }
}

}  // namespace spindrift::app::inspect
