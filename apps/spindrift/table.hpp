// Tables for a terminal.
#pragma once

#include <string>
#include <vector>

namespace spindrift::app {

/// The first row has the titles.
using Table = std::vector<std::vector<std::string>>;

/// The first `names` columns, and the last `notes`, are text. The rest are flush right.
std::string aligned(Table table, std::size_t names, std::size_t notes = 0);
std::string time_text(double nanoseconds);

}  // namespace spindrift::app
