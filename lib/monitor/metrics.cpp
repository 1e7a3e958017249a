#include "monitor/metrics.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace spindrift::monitor {
namespace {

std::string label_value(const std::string& text) {
  std::string value;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') value += '\\';
    value += letter;
  }
  return value;
}

}  // namespace

std::string metrics_text(const Subjects& subjects, bool with_tenants) {
  std::string text =
      "# HELP spindrift_device_info A device, and what it is on.\n"
      "# TYPE spindrift_device_info gauge\n";
  std::vector<std::pair<std::string, std::vector<std::uint64_t>>> rows;
  std::vector<std::string> names;
  subjects.for_each([&](const Subject& subject) {
    if (subject.is_tenant && !with_tenants) return;
    if (names.empty()) names = subject.counters.names();
    rows.emplace_back(label_value(subject.name), subject.counters.read());
    text += fmt::format(
        "spindrift_device_info{{device=\"{}\",interface=\"{}\",tenant=\"{}\",version=\"{}\"}} 1\n",
        label_value(subject.name), label_value(subject.interface), subject.is_tenant,
        SPINDRIFT_VERSION);
  });
  for (std::size_t column = 0; column < names.size(); ++column) {
    text += fmt::format(
        "# HELP spindrift_{0}_total What `spindrift stat` calls {0}.\n"
        "# TYPE spindrift_{0}_total counter\n",
        names[column]);
    for (const auto& [device, values] : rows) {
      text += fmt::format("spindrift_{}_total{{device=\"{}\"}} {}\n", names[column], device,
                          values[column]);
    }
  }
  return text;
}

}  // namespace spindrift::monitor
