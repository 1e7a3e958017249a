#include "monitor/counter_board.hpp"

#include <algorithm>
#include <cstring>

#include "abi/ring.hpp"

namespace spindrift::monitor {
namespace {

using Cell = std::atomic<std::uint64_t>;

struct alignas(abi::cache_line) Layout {
  static constexpr std::size_t name_size = abi::cache_line;

  std::size_t rows;
  std::size_t columns;

  static const Layout& of(const os::Mapping& mapping) {
    return *reinterpret_cast<const Layout*>(mapping.bytes().data());
  }
  static std::size_t name_offset(std::size_t column) { return sizeof(Layout) + column * name_size; }
  /// No two rows share a cache line.
  std::size_t row_offset(std::size_t row) const {
    const std::size_t lines = (columns * sizeof(Cell) + abi::cache_line - 1) / abi::cache_line;
    return name_offset(columns) + row * lines * abi::cache_line;
  }
};

Cell* row_in(const os::Mapping& mapping, std::size_t row) {
  return reinterpret_cast<Cell*>(&mapping.bytes()[Layout::of(mapping).row_offset(row)]);
}

auto storing_from(Cell* cell) {
  return [cell](const char* /*name*/, std::uint64_t value) mutable {
    (cell++)->store(value, std::memory_order_relaxed);
  };
}

std::pair<os::Mapping, os::Descriptor> create_sheet(std::size_t rows, const auto& names) {
  const Layout layout{rows, names.size()};
  auto sheet = os::Mapping::for_readers("spindrift-counters", layout.row_offset(layout.rows));
  const std::span<std::byte> bytes = sheet.first.bytes();
  std::memcpy(bytes.data(), &layout, sizeof layout);
  for (std::size_t column = 0; column < names.size(); ++column) {
    names[column].copy(reinterpret_cast<char*>(&bytes[Layout::name_offset(column)]),
                       Layout::name_size - 1);
  }
  return sheet;
}

}  // namespace

CounterView::CounterView(const os::Descriptor& file) : mapping_(os::Mapping::read_only(file)) {
  const Layout& layout = Layout::of(mapping_);
  require(layout.row_offset(layout.rows) <= mapping_.bytes().size(), EPROTO);
  for (std::size_t column = 0; column < layout.columns; ++column) {
    names_.emplace_back(
        reinterpret_cast<const char*>(&mapping_.bytes()[Layout::name_offset(column)]));
  }
}

std::vector<std::uint64_t> CounterView::read() const {
  std::vector<std::uint64_t> sums(names_.size());
  for (std::size_t row = 0; row < Layout::of(mapping_).rows; ++row) {
    const Cell* cell = row_in(mapping_, row);
    for (std::uint64_t& sum : sums) sum += (cell++)->load(std::memory_order_relaxed);
  }
  return sums;
}

CounterCopy::CounterCopy(const std::vector<std::string>& names) : shared_(create_sheet(1, names)) {}

void CounterCopy::write(const std::vector<std::uint64_t>& values) const {
  auto store = storing_from(row_in(shared_.first, 0));
  for (const std::uint64_t value : values) store("", value);
}

CounterBoard::CounterBoard(const engine::Engine& engine) : by_core_(engine.cores().size()) {
  for (const auto& device : engine.devices()) add_sheet(first_sheets_, *device);
}

void CounterBoard::add_sheet(std::list<Sheet>& sheets, const engine::Device& device) {
  std::vector<std::string_view> names;
  const auto note = [&](const char* name, std::uint64_t /*value*/) { names.emplace_back(name); };
  device.control().call(0, [&] { device.slices().front()->for_each_counter(note); });
  const std::size_t first_of_link = names.size();
  device.link_counters().for_each(note);

  auto [mapping, file] = create_sheet(device.slices().size() + 1, names);
  sheets.push_back({device, std::move(mapping), std::move(file), first_of_link});
  for (const auto& slice : device.slices()) {
    const engine::CoreIndex core = slice->core().index;
    device.control().call(core, [&] { by_core_[core].push_back(&sheets.back()); });
  }
}

void CounterBoard::add(const engine::Device& tenant) { add_sheet(later_sheets_, tenant); }

void CounterBoard::remove(const engine::Device& tenant) {
  const auto is_its = [&](const Sheet* sheet) { return &sheet->device == &tenant; };
  for (const auto& slice : tenant.slices()) {
    const engine::CoreIndex core = slice->core().index;
    tenant.control().call(core, [&] { std::erase_if(by_core_[core], is_its); });
  }
  later_sheets_.remove_if([&](const Sheet& sheet) { return is_its(&sheet); });
}

void CounterBoard::publish(engine::CoreIndex core) {
  for (const Sheet* sheet : by_core_[core])
    sheet->device.slices()[core]->for_each_counter(storing_from(row_in(sheet->mapping, core)));
}

/// A tenant has no link of its own.
void CounterBoard::publish_links() {
  for (const Sheet& sheet : first_sheets_) {
    Cell* row = row_in(sheet.mapping, sheet.device.slices().size());
    sheet.device.link_counters().for_each(storing_from(row + sheet.first_of_link));
  }
}

const os::Descriptor& CounterBoard::file_of(const engine::Device& device) const {
  const auto is_its = [&](const Sheet& sheet) { return &sheet.device == &device; };
  const auto first = std::ranges::find_if(first_sheets_, is_its);
  return (first != first_sheets_.end() ? first : std::ranges::find_if(later_sheets_, is_its))->file;
}

}  // namespace spindrift::monitor
