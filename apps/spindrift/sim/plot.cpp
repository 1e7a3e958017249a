#include "sim/plot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace spindrift::app::simulator {
namespace {

// The area inside the axes, in a picture of 560 by 290.
constexpr double left = 64;
constexpr double right = 544;
constexpr double top = 12;
constexpr double bottom = 244;

constexpr std::size_t max_rows = 64;
constexpr std::size_t max_columns = 96;

/// From values to places in the picture.
struct Scale {
  double low;
  double high;
  double from;
  double to;
  bool is_logarithmic = false;

  double place(double value) const {
    return std::lerp(from, to,
                     is_logarithmic ? std::log(value / low) / std::log(high / low)
                                    : (value - low) / (high - low));
  }

  std::vector<double> ticks(double min_step = 0) const {
    std::vector<double> ticks;
    if (is_logarithmic) {
      for (int power = -6; power <= 12; ++power) ticks.push_back(std::pow(10, power));
      std::erase_if(ticks, [this](double tick) { return tick < low || tick > high; });
      return ticks;
    }
    const double power = std::pow(10, std::floor(std::log10(high / 6)));
    double step = 10 * power;
    for (const double factor : {5, 2, 1}) step = factor * power >= high / 6 ? factor * power : step;
    step = std::max(step, min_step);
    for (int count = 0; count * step <= high; ++count) ticks.push_back(count * step);
    return ticks;
  }
};

std::string frame(const Axes& axes, const Scale& x, const Scale& y, double min_y_step = 0) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" class="mid">{4:.8g}</text>)",
        x.place(tick), top, bottom, bottom + 16, tick);
  }
  for (const double tick : y.ticks(min_y_step)) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{4:.1f}" class="end">{5:.8g}</text>)",
        left, y.place(tick), right, left - 6, y.place(tick) + 4, tick);
  }
  return svg + fmt::format(
                   R"svg(<text x="{}" y="{}" class="mid">{}</text>)svg"
                   R"svg(<text transform="translate(12 {}) rotate(-90)" class="mid">{}</text>)svg",
                   (left + right) / 2, bottom + 38, escaped(axes.x), (top + bottom) / 2,
                   escaped(axes.y));
}

std::string figure(const Axes& axes, const std::string& svg, const std::string& legend) {
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 560 290" role="img" aria-label="{0}">{1}</svg><p class="legend">{2}</p></figure>)"
      "\n",
      escaped(axes.title), svg, legend);
}

std::string empty_figure(const Axes& axes) { return figure(axes, "", "Nothing to show."); }

/// The means of blocks of cells.
std::vector<std::vector<double>> coarsened(const std::vector<std::vector<double>>& rows,
                                           std::size_t height, std::size_t width) {
  std::vector blocks((rows.size() + height - 1) / height,
                     std::vector<double>((rows.front().size() + width - 1) / width));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::size_t high = std::min(height, rows.size() - row / height * height);
    for (std::size_t column = 0; column < rows[row].size(); ++column) {
      const std::size_t wide = std::min(width, rows[row].size() - column / width * width);
      blocks[row / height][column / width] += rows[row][column] / static_cast<double>(high * wide);
    }
  }
  return blocks;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool is_special = std::string_view{"<>&\"'"}.find(letter) != std::string_view::npos;
    safe += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string line_plot(const Axes& axes, const std::vector<Line>& lines) {
  Scale x{HUGE_VAL, 0, left, right};
  Scale y{0, 0, bottom, top};
  for (const Line& line : lines) {
    if (line.x.empty()) continue;
    x.low = std::min(x.low, line.x.front());
    x.high = std::max(x.high, line.x.back());
    y.high = std::max(y.high, std::ranges::max(line.y) * 1.05);
  }
  if (x.high <= 0) return empty_figure(axes);
  if (y.high <= 0) y.high = 1;
  x.is_logarithmic = axes.is_x_logarithmic && x.low > 0 && x.high > 100 * x.low;
  if (!x.is_logarithmic) x.low = 0;

  std::string svg = frame(axes, x, y);
  std::string legend;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const Line& line = lines[index];
    svg += fmt::format(R"(<polyline class="c{}" points=")", index % colour_count);
    for (std::size_t at = 0; at < line.x.size(); ++at)
      svg += fmt::format("{:.1f},{:.1f} ", x.place(line.x[at]), y.place(line.y[at]));
    svg += R"("/>)";
    if (!line.name.empty()) {
      legend += fmt::format(R"(<span><b class="c{}">&#9632;</b> {}</span> )", index % colour_count,
                            escaped(line.name));
    }
  }
  return figure(axes, svg, legend);
}

std::string heat_map(const Axes& axes, const std::vector<double>& ends,
                     const std::vector<std::vector<double>>& rows, const std::string& unit) {
  if (ends.empty() || ends.back() <= 0) return empty_figure(axes);
  const std::size_t height = (rows.size() + max_rows - 1) / max_rows;
  const std::size_t width = (ends.size() + max_columns - 1) / max_columns;
  const auto blocks = coarsened(rows, height, width);
  double darkest = 0;
  for (const auto& row : blocks) darkest = std::max(darkest, std::ranges::max(row));
  if (darkest == 0) return empty_figure(axes);

  const Scale x{0, ends.back(), left, right};
  const Scale y{-0.5, static_cast<double>(rows.size()) - 0.5, bottom, top};
  const auto edge = [&](std::size_t column) {
    return x.place(column == 0 ? 0 : ends[std::min(column * width, ends.size()) - 1]);
  };
  const auto level = [&](std::size_t row) {
    return y.place(static_cast<double>(std::min(row * height, rows.size())) - 0.5);
  };
  std::string svg = R"(<g class="heat">)";
  for (std::size_t row = 0; row < blocks.size(); ++row) {
    for (std::size_t column = 0; column < blocks[row].size(); ++column) {
      svg += fmt::format(
          R"(<path d="M{0:.1f} {1:.1f}H{2:.1f}V{3:.1f}H{0:.1f}" opacity="{4:.2f}"/>)", edge(column),
          level(row), edge(column + 1), level(row + 1), blocks[row][column] / darkest);
    }
  }
  return figure(axes, svg + R"(</g><g class="bare">)" + frame(axes, x, y, 1) + "</g>",
                fmt::format("Blank is 0, and full colour is {:.4g} {}.", darkest, escaped(unit)));
}

}  // namespace spindrift::app::simulator
