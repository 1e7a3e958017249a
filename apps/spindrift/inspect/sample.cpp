// `stat --interval`. It reads the counters in shared memory, and asks the engine nothing meanwhile.
#include <fmt/format.h>

#include "inspect/commands.hpp"
#include "inspect/views.hpp"
#include "inspect/vigil.hpp"
#include "monitor/counter_board.hpp"

namespace spindrift::app::inspect {
namespace {

class Sampled {
 public:
  Sampled(std::string name, const os::Descriptor& file) : name_(std::move(name)), view_(file) {}

  const std::string& name() const { return name_; }
  /// The counters that have changed since the last call, and by how much.
  Json changes() {
    const std::vector<std::uint64_t> before = std::exchange(values_, view_.read());
    Json changed = Json::object();
    for (std::size_t index = 0; index < values_.size(); ++index) {
      // An adapter's own may be cleared.
      if (values_[index] > before[index])
        changed[view_.names()[index]] = values_[index] - before[index];
    }
    return changed;
  }

 private:
  std::string name_;
  monitor::CounterView view_;
  std::vector<std::uint64_t> values_ = view_.read();
};

std::vector<Sampled> map_counters(client::Connection& engine, const Request& request) {
  std::vector<Sampled> devices;
  for (const Json& row :
       rows_of(statistics(engine, request.device), request.view.value_or(View::device))) {
    const std::string name = row.at("device");
    try {
      engine.call(abi::MapCounters{abi::device_name(name)});
    } catch (const std::system_error& refusal) {
      explain_refusal(refusal, "--interval");
    }
    devices.emplace_back(name, engine.take_descriptor(0));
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
  client::Connection engine = connect_to_engine("stat --interval");
  std::vector<Sampled> devices = map_counters(engine, request);
  Vigil vigil{engine, request.duration};
  const Duration since_1970 = std::chrono::system_clock::now().time_since_epoch();
  const Json start{
      {"version", 1}, {"start_ns", since_1970.count()}, {"interval_ns", interval.count()}};
  os::write_all(STDOUT_FILENO, request.as_json ? start.dump() + "\n" : heading());

  const auto line = request.as_json ? json_line : table_line;
  Duration time{};
  for (bool goes_on = true; goes_on;) {
    goes_on = vigil.wait_until(vigil.start() + (time / interval + 1) * interval);
    const Duration before = std::exchange(time, Vigil::Clock::now() - vigil.start());
    std::string lines;
    for (Sampled& device : devices) {
      const Json changes = device.changes();
      if (!changes.empty()) lines += line(device.name(), changes, time, time - before);
    }
    os::write_all(STDOUT_FILENO, lines);
  }
  vigil.finish();
}

}  // namespace spindrift::app::inspect
