#include "inspect/views.hpp"

#include <fmt/format.h>

#include "table.hpp"

namespace spindrift::app::inspect {
namespace {

struct Column {
  std::string title;
  std::function<std::string(const Json& row)> cell;
};

struct Layout {
  std::size_t names;
  std::vector<Column> columns;
  std::size_t notes = 0;
};

std::string as_time(const Json& value) {
  return value.is_number() && value != 0 ? time_text(value.get<double>()) : "-";
}

std::string as_hex(const Json& value) {
  return value.is_number() ? fmt::format("{:#08x}", value.get<std::uint32_t>()) : "-";
}

std::string as_rate(const Json& value) {
  return value.is_number() ? fmt::format("{:g}G", value.get<double>() / 1e9) : "-";
}

std::string as_quota(const Json& quota) {
  return fmt::format("{}/{}", text(quota.at("used")), text(quota.at("limit")));
}

Column column(const char* title, const std::string& place,
              std::string (*show)(const Json&) = text) {
  return {title, [show, pointer = Json::json_pointer{"/" + place}](const Json& row) {
            return show(row.value(pointer, Json{}));
          }};
}

std::vector<Column> with_traffic(std::vector<Column> columns) {
  columns.push_back(column("TX-BYTES", "counters/tx_bytes"));
  columns.push_back(column("RX-BYTES", "counters/rx_bytes"));
  for (const Signal& signal : signals()) {
    columns.push_back({signal.title, [&signal](const Json& row) {
                         return std::to_string(signal.in(row.at("counters")));
                       }});
  }
  return columns;
}

Layout layout_of(View view) {
  const Column device = column("DEVICE", "device");
  const Column peer = column("PEER", "peer");
  const Column state = column("STATE", "state");
  const Column core = column("CORE", "core");
  const Column round_trip = column("RTT", "round_trip_ns", as_time);
  const Column sent = column("SENT", "sent");
  const Column lost = column("LOST", "lost");
  const Column marked = column("MARKED", "marked");
  switch (view) {
    case View::device:
      return {4, with_traffic({device, column("INTERFACE", "interface"),
                               column("ADDRESS", "address"), state, column("MTU", "mtu")})};
    case View::tenant:
      return {3, with_traffic({column("TENANT", "device"), column("PORT", "tenant/port"),
                               column("ADDRESS", "address"), column("WEIGHT", "tenant/weight"),
                               column("LIMIT", "tenant/rate_limit_bits_per_s", as_rate),
                               column("QPS", "tenant/quotas/queue_pairs", as_quota),
                               column("REGIONS", "tenant/quotas/regions", as_quota)})};
    case View::qp:
      return {7,
              {device, column("QPN", "number", as_hex), column("TYPE", "type"), state, peer,
               column("PEER-QPN", "peer_number", as_hex), column("COMMAND", "command"),
               column("PID", "pid"), core, column("SPRAYED", "sprayed"),
               column("TX-PACKETS", "tx_packets"), column("RX-PACKETS", "rx_packets"),
               column("COMPLETED-BYTES", "completed_bytes"), column("FAILURE", "failure")},
              1};
    case View::peer:
      return {3,
              {device, peer, state, core, column("CLASS", "traffic_class"), round_trip,
               column("WINDOW", "window_bytes"), column("IN-FLIGHT", "in_flight_bytes"), sent, lost,
               marked, column("PATHS", "paths_used"), column("RETIRED", "paths_retired"),
               column("PROTECTION", "protection")},
              1};
    case View::path: break;
  }
  return {
      3,
      {device, peer, state, core, column("PORT", "source_port"), round_trip, sent, lost, marked}};
}

Json some_of(const Json& object, std::initializer_list<const char*> keys) {
  Json part = Json::object();
  for (const char* key : keys) part[key] = object.value(key, Json{});
  return part;
}

Json joined(Json first, const Json& second) {
  first.update(second);
  return first;
}

void add_rows(Json& rows, const Json& device, View view) {
  const Json name{{"device", device.at("name")}};
  if (view == View::device || view == View::tenant) {
    if (view == View::tenant && device.value("tenant", Json{}).is_null()) return;
    return rows.push_back(joined(
        name, some_of(device, {"interface", "address", "state", "mtu", "tenant", "counters"})));
  }
  for (const Json& channel : device.at("channels")) {
    if (view == View::peer) {
      rows.push_back(joined(name, channel));
      continue;
    }
    const Json key =
        joined(name, some_of(channel, {"peer", "local", "core", "peer_core", "traffic_class"}));
    for (const Json& path : channel.value("paths", Json::array()))
      rows.push_back(joined(key, path));
  }
}

}  // namespace

std::uint64_t Signal::in(const Json& all_counters) const {
  std::uint64_t sum = 0;
  for (const char* name : counters) sum += all_counters.value(name, std::uint64_t{0});
  return sum;
}

std::span<const Signal> signals() {
  static const std::vector<Signal> all{
      {"ECN", {"np_ecn_marked_roce_packets", "spray_ecn_marked"}},
      {"CNP-TX", {"np_cnp_sent"}},
      {"CNP-RX", {"rp_cnp_handled", "rp_cnp_ignored"}},
      {"NAK", {"packet_seq_err", "rnr_nak_retry_err"}},
      {"RESENT", {"rc_resent", "spray_resent"}},
      {"PAUSE", {"rx_pause_frames", "tx_pause_frames"}},
  };
  return all;
}

Json rows_of(const Json& statistics, View view) {
  Json rows = Json::array();
  if (view != View::qp) {
    for (const Json& device : statistics.at("devices")) add_rows(rows, device, view);
    return rows;
  }
  for (const Json& client : statistics.at("clients")) {
    for (const Json& qp : client.value("queue_pair_list", Json::array()))
      rows.push_back(joined(some_of(client, {"device", "pid", "command"}), qp));
  }
  return rows;
}

std::string table_of(const Json& rows, View view) {
  const Layout layout = layout_of(view);
  Table table(1 + rows.size());
  for (const Column& each : layout.columns) {
    table.front().push_back(each.title);
    for (std::size_t row = 0; row < rows.size(); ++row)
      table[1 + row].push_back(each.cell(rows[row]));
  }
  return aligned(std::move(table), layout.names, layout.notes);
}

}  // namespace spindrift::app::inspect
