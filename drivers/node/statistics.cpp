#include "node/statistics.hpp"

#include "monitor/statistics.hpp"

namespace spindrift::node {
std::string read_statistics(client::Connection& engine, const abi::ReadStatistics& wanted) {
  engine.call(wanted);
  return os::read_all(engine.take_descriptor(0).get());
}

std::string read_statistics(const InProcessDirectory& lab, const abi::ReadStatistics& wanted) {
  std::vector<std::string> parts;
  for (const std::filesystem::path& engine : lab.engines()) {
    try {
      client::Connection live{engine.string()};
      parts.push_back(read_statistics(live, wanted));
    } catch (const std::system_error&) {
      // An engine that was killed may have left none.
      const std::string last = InProcessDirectory::last_statistics(engine);
      if (!last.empty()) parts.push_back(monitor::as_ended(last));
    }
  }
  return monitor::sum_of(parts);
}

abi::Payload read_payload(const InProcessDirectory& lab) {
  abi::Payload sum;
  for (const std::filesystem::path& engine : lab.engines()) {
    try {
      sum += client::Connection{engine.string()}.call(abi::ReadPayload{});
    } catch (const std::system_error&) {
      sum += InProcessDirectory::last_payload(engine);
    }
  }
  return sum;
}

}  // namespace spindrift::node
