#include "net/dpdk/telemetry_commands.hpp"

#include <rte_telemetry.h>
#include <rte_version.h>

#include <mutex>

namespace spindrift::dpdk {
namespace {

// DPDK gives a command no argument of ours, and cannot forget one.
std::mutex offer_mutex;
const monitor::Subjects* offered = nullptr;

void for_each_offered(auto&& visit) {
  const std::lock_guard lock{offer_mutex};
  if (offered != nullptr) offered->for_each(visit);
}

int list_devices(const char* /*command*/, const char* /*parameter*/, rte_tel_data* answer) {
  rte_tel_data_start_array(answer, RTE_TEL_STRING_VAL);
  for_each_offered([&](const monitor::Subject& subject) {
    rte_tel_data_add_array_string(answer, subject.name.c_str());
  });
  return 0;
}

#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
constexpr auto add_count = rte_tel_data_add_dict_uint;
#else
constexpr auto add_count = rte_tel_data_add_dict_u64;
#endif

int list_counters(const char* /*command*/, const char* device, rte_tel_data* answer) {
  int result = -ENODEV;
  for_each_offered([&](const monitor::Subject& subject) {
    if (device == nullptr || subject.name != device) return;
    const std::vector<std::uint64_t> values = subject.counters.read();
    rte_tel_data_start_dict(answer);
    for (std::size_t index = 0; index < values.size(); ++index)
      add_count(answer, subject.counters.names()[index].c_str(), values[index]);
    result = 0;
  });
  return result;
}

}  // namespace

TelemetryCommands::TelemetryCommands(const monitor::Subjects& subjects) {
  const std::lock_guard lock{offer_mutex};
  offered = &subjects;
  rte_telemetry_register_cmd("/spindrift/devices", list_devices, "The devices. No parameters");
  rte_telemetry_register_cmd("/spindrift/counters", list_counters,
                             "A device's counters. Parameter: its name");
}

TelemetryCommands::~TelemetryCommands() {
  const std::lock_guard lock{offer_mutex};
  offered = nullptr;
}

}  // namespace spindrift::dpdk
