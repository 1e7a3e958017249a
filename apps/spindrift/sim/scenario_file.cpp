#include "sim/scenario_file.hpp"

#include <fmt/ranges.h>

#include <deque>

#include "config/toml_file.hpp"
#include "sim/scenario_keys.hpp"

namespace spindrift::app::simulator {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_runs = 1000;
/// Each key of a table has its own copy of that table's name.
constexpr std::size_t max_key = 1000;

/// A change is a new value for a key such as "seed", "hosts.cc" or "traffic.NAME.size".
struct Change {
  std::string key;
  const toml::node* value;
  std::string origin;
};

struct Case {
  std::vector<std::string> names{};
  std::vector<Change> changes{};
};

void apply_to_traffic(Tables& tables, const std::string& rest, const Change& change) {
  const std::size_t dot = rest.rfind('.');
  bool is_found = false;
  for (TrafficTable& traffic : tables.traffic) {
    if (dot != std::string::npos && traffic.name != rest.substr(0, dot)) continue;
    config::read_key(traffic_keys(), traffic, rest.substr(dot + 1), *change.value, change.origin);
    is_found = true;
  }
  if (!is_found) {
    throw config::UsageError{
        fmt::format("{}: {:?} names no traffic; expected traffic.KEY or traffic.NAME.KEY",
                    change.origin, change.key)};
  }
}

void apply(Tables& tables, const Change& change) {
  const std::size_t dot = change.key.find('.');
  const std::string table = dot == std::string::npos ? "" : change.key.substr(0, dot);
  const std::string rest = change.key.substr(dot + 1);
  const auto read = [&](const auto& keys, auto& into) {
    config::read_key(keys, into, rest, *change.value, change.origin);
  };
  if (table == "fabric") return read(fabric_keys(), tables.fabric);
  if (table == "hosts") return read(hosts_keys(), tables.hosts);
  if (table == "traffic") return apply_to_traffic(tables, rest, change);
  if (table == "fault" && !tables.faults.empty()) {
    for (FaultTable& fault : tables.faults) read(fault_keys(), fault);
    return;
  }
  config::read_key(top_keys(), tables.top, change.key, *change.value, change.origin,
                   {.tables = {"fabric.KEY", "hosts.KEY", "traffic.KEY"}});
}

class ScenarioReader {
 public:
  explicit ScenarioReader(const std::string& path)
      : file_(path, "sim"), directory_(fs::absolute(path).parent_path()) {
    file_.require_version(scenario_version);
    tables_.top.origins = tables_.fabric.origins = tables_.hosts.origins =
        config::Origins{path + ":1"};
    static_cast<fabric::Conditions&>(tables_.fabric) = tables_.top.fabric;
    tables_.hosts.directory = directory_;
    for (const auto& [name, value] : file_.top()) read_part(name, value);
  }

  const std::string& description() const { return tables_.top.description; }

  std::vector<sim::Run> runs(const std::vector<Override>& overrides) const {
    std::vector<sim::Run> runs;
    for (const Case& each : cases(overrides)) {
      Tables tables = tables_;
      for (const Change& change : each.changes) apply(tables, change);
      // What was typed is relative to where it was typed.
      if (!overrides.empty()) tables.hosts.directory = fs::current_path();
      for (TrafficTable& traffic : tables.traffic) traffic.directory = tables.hosts.directory;
      for (const Override& typed : overrides) {
        const toml::value<std::string> value{typed.value};
        apply(tables, {typed.key, &value, typed.option});
      }
      runs.push_back({fmt::format("{}", fmt::join(each.names, ", ")), assemble(std::move(tables))});
    }
    return runs;
  }

 private:
  const toml::table& table_in(const toml::key& name, const toml::node& value) const {
    if (value.is_table()) return *value.as_table();
    throw config::UsageError{
        fmt::format("{0}: {1}: not a table; expected [{1}], in single brackets",
                    file_.origin(name.source()), name.str())};
  }

  template <class Table>
  void read_table(const config::Schema<Table>& keys, Table& into, const toml::table& table) const {
    into.origins = config::Origins{file_.origin(table.source())};
    for (const auto& [name, value] : table)
      config::read_key(keys, into, std::string{name.str()}, value, file_.origin(name.source()));
  }

  void read_part(const toml::key& name, const toml::node& value) {
    if (name == "fabric") return read_table(fabric_keys(), tables_.fabric, table_in(name, value));
    if (name == "hosts") return read_table(hosts_keys(), tables_.hosts, table_in(name, value));
    if (name == "sweep") {
      sweep_ = changes_in(table_in(name, value));
    } else if (name == "variant") {
      for (const toml::node& table : file_.tables_in(name, value)) read_variant(*table.as_table());
    } else if (name == "fault") {
      for (const toml::node& table : file_.tables_in(name, value))
        read_table(fault_keys(), tables_.faults.emplace_back(), *table.as_table());
    } else if (name == "traffic") {
      for (const toml::node& table : file_.tables_in(name, value)) {
        tables_.traffic.emplace_back().directory = directory_;
        read_table(traffic_keys(), tables_.traffic.back(), *table.as_table());
      }
    } else {
      config::read_key(top_keys(), tables_.top, std::string{name.str()}, value,
                       file_.origin(name.source()),
                       {.tables = {"[fabric]", "[hosts]", "[[traffic]]", "[[fault]]", "[sweep]",
                                   "[[variant]]"}});
    }
  }

  void read_variant(const toml::table& table) {
    if (variants_.size() == max_runs) {
      throw config::UsageError{fmt::format("{}: too many variants; expected up to {} runs",
                                           file_.origin(table.source()), max_runs)};
    }
    Case& variant = variants_.emplace_back(Case{{fmt::format("variant{}", variants_.size())}});
    for (const Change& change : changes_in(table)) {
      if (change.key == "name") {
        variant.names = {config::text_of(*change.value)};
      } else {
        variant.changes.push_back(change);
      }
    }
  }

  /// The changes keep the file's order. TOML makes tables of dotted keys, so a table stands for its
  /// keys, unless it is an algorithm with its parameters.
  std::vector<Change> changes_in(const toml::table& root) const {
    std::vector<Change> changes;
    for (std::deque<std::pair<std::string, const toml::table*>> open{{"", &root}}; !open.empty();
         open.pop_front()) {
      for (const auto& [name, value] : *open.front().second) {
        const std::string key = open.front().first + std::string{name.str()};
        if (key.size() > max_key) {
          throw config::UsageError{fmt::format("{}: the key is too long; expected up to {} bytes",
                                               file_.origin(name.source()), max_key)};
        }
        if (value.is_table() && !(key.starts_with("hosts.") && key.ends_with("cc"))) {
          open.emplace_back(key + ".", value.as_table());
        } else {
          changes.push_back({key, &value, file_.origin(name.source())});
        }
      }
    }
    std::ranges::stable_sort(
        changes, {}, [](const Change& change) { return change.value->source().begin.line; });
    return changes;
  }

  /// A key that the command line sets is not swept.
  std::vector<Case> cases(const std::vector<Override>& overrides) const {
    std::vector<Case> cases = variants_.empty() ? std::vector<Case>(1) : variants_;
    for (const Change& axis : sweep_) {
      const toml::array* values = axis.value->as_array();
      if (values == nullptr || values->empty() || values->size() * cases.size() > max_runs) {
        throw config::UsageError{
            fmt::format("{}: cannot sweep {:?}; expected a list of values, for up to {} runs",
                        axis.origin, axis.key, max_runs)};
      }
      if (std::ranges::count(overrides, axis.key, &Override::key) > 0) continue;
      for (const Case& before : std::exchange(cases, {})) {
        for (const toml::node& value : *values) {
          Case& after = cases.emplace_back(before);
          after.names.push_back(axis.key.substr(axis.key.rfind('.') + 1) + " " +
                                config::joined_text_of(value));
          after.changes.push_back({axis.key, &value, axis.origin});
        }
      }
    }
    return cases;
  }

  config::TomlFile file_;
  fs::path directory_;
  Tables tables_;
  std::vector<Change> sweep_;
  std::vector<Case> variants_;
};

}  // namespace

sim::Study read_study(const std::string& path, const std::vector<Override>& overrides) {
  const ScenarioReader reader{path};
  sim::Study study{fs::path{path}.stem(), reader.description(), reader.runs(overrides)};
  for (sim::Run& run : study.runs) {
    if (run.name.empty()) run.name = study.name;
  }
  return study;
}

}  // namespace spindrift::app::simulator
