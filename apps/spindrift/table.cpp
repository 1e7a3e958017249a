#include "table.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace spindrift::app {

std::string aligned(Table table, std::size_t names, std::size_t notes) {
  std::vector<std::size_t> widths(table.front().size());
  for (auto& row : table) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      row[at] = printable(row[at]);
      widths[at] = std::max(widths[at], row[at].size());
    }
  }
  std::string text;
  for (const auto& row : table) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      const bool is_text = at < names || at + notes >= row.size();
      text += is_text ? fmt::format("{:<{}}  ", row[at], widths[at])
                      : fmt::format("{:>{}}  ", row[at], widths[at]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string time_text(double nanoseconds) {
  if (nanoseconds < 1e6) return fmt::format("{:.1f} us", nanoseconds / 1e3);
  return fmt::format("{:.3f} ms", nanoseconds / 1e6);
}

}  // namespace spindrift::app
