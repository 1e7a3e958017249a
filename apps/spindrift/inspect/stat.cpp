#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inspect/commands.hpp"
#include "inspect/views.hpp"

namespace spindrift::app::inspect {
namespace {

std::string nonzero(const Json& counters) {
  std::string lines;
  for (const auto& [name, value] : counters.items()) {
    if (value.is_number() && value != 0)
      lines += fmt::format("  {:<32}{:>16}\n", name, text(value));
  }
  return lines;
}

std::string describe_tenancy(const Json& tenant) {
  if (tenant.is_null()) return {};
  const Json& rate = tenant.at("rate_limit_bits_per_s");
  std::string lines = fmt::format(
      "  tenant on {}, weight {:g}{}\n", text(tenant.at("port")), tenant.at("weight").get<double>(),
      rate.is_null() ? "" : fmt::format(", up to {:g} Gbit/s", rate.get<double>() / 1e9));
  for (const auto& [name, quota] : tenant.at("quotas").items()) {
    if (quota.at("limit").is_null()) continue;
    lines += fmt::format("  {}: {} of {}, {} refused\n", name, text(quota.at("used")),
                         text(quota.at("limit")), text(quota.at("refusals")));
  }
  return lines;
}

std::string protection_of(const Json& peer) {
  if (!peer.at("trouble").is_null())
    return text(peer.at("trouble")) + "; " + text(peer.at("remedy"));
  if (peer.at("key").is_null()) return "no answer to the handshake yet";
  return "protected by key " + text(peer.at("key"));
}

std::string describe_keys(const Json& device) {
  const auto keys = device.value("keys", std::vector<std::string>{});
  std::string lines =
      keys.empty() ? "  no key: traffic is not protected\n"
                   : fmt::format("  key {}, accepts {}\n", keys.front(), fmt::join(keys, ", "));
  for (const Json& peer : device.value("peers", Json::array()))
    lines += fmt::format("  peer {}: {}\n", text(peer.at("peer")), protection_of(peer));
  return lines;
}

std::string summary_of(const Json& all) {
  std::string table;
  for (const Json& device : all.at("devices")) {
    table += fmt::format("{}: {}, MTU {}, transport {}, {} on {}\n{}", text(device.at("name")),
                         text(device.at("address")), text(device.at("mtu")),
                         text(device.at("transport")), text(device.at("state")),
                         text(device.at("interface")), nonzero(device.at("counters")));
    table += describe_tenancy(device.value("tenant", Json{}));
    const Json& cores = device.at("cores");
    for (std::size_t core = 0; cores.size() > 1 && core < cores.size(); ++core) {
      const Json& counters = cores[core].at("counters");
      table +=
          fmt::format("  core {}: {} queue pairs, {} packets sent, {} received, {} handed over\n",
                      core, text(cores[core].at("queue_pairs")), text(counters.at("tx_packets")),
                      text(counters.at("rx_packets")), text(counters.at("handed_over")));
    }
    table += describe_keys(device);
    for (const Json& channel : device.at("channels")) {
      table += fmt::format(
          "  channel to {}: {}, window {} B, round trip {:.1f} us, {} paths used, {} retired\n",
          text(channel.at("peer")), text(channel.at("state")), text(channel.at("window_bytes")),
          channel.at("round_trip_ns").get<double>() / 1000, text(channel.at("paths_used")),
          text(channel.at("paths_retired")));
    }
  }
  for (const Json& client : all.at("clients")) {
    table +=
        fmt::format("{}process {} on {}: {} queue pairs ({} sprayed), {} regions, copies by {}\n",
                    client.value("on_host", false) ? "host's " : "", text(client.at("pid")),
                    text(client.at("device")), text(client.at("queue_pairs")),
                    text(client.at("sprayed_queue_pairs")), text(client.at("regions")),
                    text(client.at("copy_method")));
  }
  for (const char* section : {"cm", "fabric"}) {
    const std::string counters = nonzero(all.at(section));
    if (!counters.empty()) table += fmt::format("{}\n{}", section, counters);
  }
  return table;
}

std::string report(const Request& request) {
  const Json all =
      diagnostics::statistics(request.device, {.with_qps = request.view == View::qp ? 1U : 0U,
                                               .with_paths = request.view == View::path ? 1U : 0U});
  const auto as_json = [](const Json& value) { return value.dump(2, ' ', true) + "\n"; };
  if (!request.view) return request.as_json ? as_json(all) : summary_of(all);
  const View view = *request.view;
  const Json rows = rows_of(all, view);
  return request.as_json ? as_json({{"version", 1}, {"by", name_of(view)}, {"rows", rows}})
                         : table_of(rows, view);
}

}  // namespace

void stat(const Request& request) {
  if (request.interval) return sample(request);
  if (request.duration)
    throw config::UsageError{"--duration: there is one report; expected --interval too"};
  os::write_all(STDOUT_FILENO, report(request));
}

}  // namespace spindrift::app::inspect
