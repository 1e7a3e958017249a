// This is `stat --interval`.
#include <fmt/format.h>

#include "diagnostics/counter_sampler.hpp"
#include "diagnostics/vigil.hpp"
#include "inspect/commands.hpp"
#include "inspect/views.hpp"

namespace spindrift::app::inspect {
namespace {

using diagnostics::CounterSampler;

std::vector<CounterSampler> map_counters(client::Connection& engine, const Request& request) {
  std::vector<CounterSampler> devices;
  for (const Json& row : rows_of(diagnostics::statistics(engine, request.device),
                                 request.view.value_or(View::device))) {
    devices.emplace_back(engine, row.at("device").get<std::string>());
  }
  return devices;
}

std::string heading() {
  std::string line =
      fmt::format("{:>11}  {:<12}{:>10}{:>10}", "TIME", "DEVICE", "TX-Gbit/s", "RX-Gbit/s");
  for (const Signal& signal : signals()) line += fmt::format("{:>8}", signal.title);
  return line + "\n";
}

std::string table_line(const std::string& device, const Json& changes, Duration time,
                       Duration elapsed) {
  const auto gigabits = [&](const char* bytes) {
    return 8 * number(changes, bytes) / static_cast<double>(elapsed.count());
  };
  std::string line = fmt::format("{:>11.6f}  {:<12}{:>10.3f}{:>10.3f}", to_seconds(time), device,
                                 gigabits("tx_bytes"), gigabits("rx_bytes"));
  for (const Signal& signal : signals()) line += fmt::format(" {:>7}", signal.in(changes));
  return line + "\n";
}

std::string json_line(const std::string& device, const Json& changes, Duration time,
                      Duration elapsed) {
  const Json line{{"time_ns", time.count()},
                  {"elapsed_ns", elapsed.count()},
                  {"device", device},
                  {"counters", changes}};
  return line.dump() + "\n";
}

}  // namespace

void sample(const Request& request) {
  if (request.view > View::tenant) {
    throw config::UsageError{
        "--by: --interval has only the counters of devices; expected device or tenant"};
  }
  const Duration interval = request.interval.value_or(1s);
  client::Connection engine = diagnostics::connect_to_engine("stat --interval");
  std::vector<CounterSampler> devices = map_counters(engine, request);
  diagnostics::Vigil vigil{engine, request.duration};
  const Duration since_1970 = std::chrono::system_clock::now().time_since_epoch();
  const Json start{
      {"version", 1}, {"start_ns", since_1970.count()}, {"interval_ns", interval.count()}};
  os::write_all(STDOUT_FILENO, request.as_json ? start.dump() + "\n" : heading());

  const auto line = request.as_json ? json_line : table_line;
  Duration time{};
  for (bool goes_on = true; goes_on;) {
    goes_on = vigil.wait_until(vigil.start() + (time / interval + 1) * interval);
    const Duration before = std::exchange(time, diagnostics::Vigil::Clock::now() - vigil.start());
    std::string lines;
    for (CounterSampler& device : devices) {
      const Json changes = device.changes();
      if (!changes.empty()) lines += line(device.name(), changes, time, time - before);
    }
    os::write_all(STDOUT_FILENO, lines);
  }
  vigil.finish();
}

}  // namespace spindrift::app::inspect
