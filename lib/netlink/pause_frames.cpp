#include "netlink/pause_frames.hpp"

#include <linux/ethtool.h>

#include <algorithm>
#include <cstring>

#include "netlink/interfaces.hpp"

namespace spindrift::netlink {
namespace {

/// Each @ is "rx" or "tx", and each # a priority. mlx5's counts by priority are left out, since
/// they repeat its first.
constexpr std::array<std::string_view, 9> known_names{
    "@_pause_ctrl_phy",    "@_pause_frames",  "@_pfc_frames",
    "@_flow_control_xoff", "@_xoff_packets",  "@_priority#_xoff_packets",
    "port.link_xoff_@",    "link_xoff_@.nic", "port.@_priority_#_xoff_@"};

bool is_known(const std::string& name, std::string_view direction) {
  std::string shape = name;
  for (std::size_t at = 0; (at = shape.find(direction)) != std::string::npos;)
    shape.replace(at, direction.size(), "@");
  std::ranges::replace_if(
      shape, [](char letter) { return letter >= '0' && letter <= '7'; }, '#');
  return std::ranges::count(known_names, shape) > 0;
}

std::uint64_t sum_of(const std::vector<std::uint64_t>& values,
                     const std::vector<std::size_t>& places) {
  std::uint64_t sum = 0;
  for (const std::size_t place : places) sum += values[place];
  return sum;
}

std::uint32_t count_of_statistics(const std::string& interface) {
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  return ask_ethtool(interface, &driver) ? driver.n_stats : 0;
}

/// The kernel writes as many statistics as there are by then, whatever room it is told of.
std::size_t room_for(std::size_t count) { return 2 * count + 4096; }

std::vector<std::string> names_of_statistics(const std::string& interface) {
  constexpr std::size_t header = 3;  // the words of an ethtool_gstrings
  const std::uint32_t count = count_of_statistics(interface);
  std::vector<std::uint32_t> words{ETHTOOL_GSTRINGS, ETH_SS_STATS, count};
  words.resize(header + room_for(count) * ETH_GSTRING_LEN / 4);
  if (count == 0 || !ask_ethtool(interface, words.data())) return {};
  std::vector<std::string> names(words[2]);
  const char* text = reinterpret_cast<const char*>(&words[header]);
  for (std::string& name : names) {
    name.assign(text, ::strnlen(text, ETH_GSTRING_LEN));
    text += ETH_GSTRING_LEN;
  }
  return names;
}

std::vector<std::uint64_t> values_of_statistics(const std::string& interface) {
  std::array<std::uint32_t, 2> header{ETHTOOL_GSTATS, count_of_statistics(interface)};
  std::vector<std::uint64_t> words(1 + room_for(header[1]));
  std::memcpy(words.data(), header.data(), sizeof header);
  if (!ask_ethtool(interface, words.data())) return {};
  std::memcpy(header.data(), words.data(), sizeof header);
  return {words.begin() + 1, words.begin() + 1 + header[1]};
}

}  // namespace

PauseReader pause_reader(std::span<const std::string> names,
                         std::function<std::vector<std::uint64_t>()> read) {
  std::vector<std::size_t> received;
  std::vector<std::size_t> sent;
  for (std::size_t place = 0; place < names.size(); ++place) {
    if (is_known(names[place], "rx")) received.push_back(place);
    if (is_known(names[place], "tx")) sent.push_back(place);
  }
  if (received.empty() && sent.empty()) return {};
  return [received, sent, count = names.size(), read = std::move(read)](net::LinkCounters& into) {
    const std::vector<std::uint64_t> values = read();
    // The adapter has been set up anew, and its statistics have moved.
    if (values.size() != count) return;
    into.rx_pause_frames = sum_of(values, received);
    into.tx_pause_frames = sum_of(values, sent);
  };
}

PauseReader pause_reader_of(const std::string& interface) {
  return pause_reader(names_of_statistics(interface),
                      [interface] { return values_of_statistics(interface); });
}

}  // namespace spindrift::netlink
