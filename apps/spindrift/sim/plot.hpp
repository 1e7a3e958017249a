// Plots as SVG, for a page whose style sheet gives them their colours.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spindrift::app::simulator {

/// How many colours the style sheet has, as the classes c0, c1 and so on.
inline constexpr std::size_t colour_count = 8;

std::string escaped(std::string_view text);

struct Line {
  std::string name;
  std::vector<double> x;
  std::vector<double> y;
};

struct Axes {
  std::string title;
  std::string x;
  std::string y;
  bool is_x_logarithmic = false;
};

std::string line_plot(const Axes& axes, const std::vector<Line>& lines);
/// A row of cells for each of `rows`, as dark as their values. `ends` are the cells' right edges.
std::string heat_map(const Axes& axes, const std::vector<double>& ends,
                     const std::vector<std::vector<double>>& rows, const std::string& unit);

}  // namespace spindrift::app::simulator
