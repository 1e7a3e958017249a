// An adapter's counts of pause frames. They are among its statistics, by names of its driver's own.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "net/port_counters.hpp"

namespace spindrift::netlink {

/// Any one thread may call a reader. It is empty if the adapter has no such counts.
using PauseReader = std::function<void(net::LinkCounters&)>;

/// `read` gives the values that go with the names, or none.
PauseReader pause_reader(std::span<const std::string> names,
                         std::function<std::vector<std::uint64_t>()> read);
/// This reader asks ethtool.
PauseReader pause_reader_of(const std::string& interface);

}  // namespace spindrift::netlink
