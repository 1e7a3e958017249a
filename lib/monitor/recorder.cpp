#include "monitor/recorder.hpp"

#include "base/allocation.hpp"
#include "monitor/sysfs_tree.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"

namespace spindrift::monitor {
namespace {

constexpr std::chrono::milliseconds lifespan{500};
constexpr Duration while_sampled = 1ms;

/// Returns the counters by their paths under the port's directory, as Linux has them.
std::map<std::string, std::uint64_t> files_of(const CounterView& counters) {
  std::map<std::string, std::uint64_t> files;
  const std::vector<std::uint64_t> values = counters.read();
  for (std::size_t index = 0; index < values.size(); ++index)
    files["hw_counters/" + counters.names()[index]] = values[index];
  const auto value = [&](const std::string& name) { return files.at("hw_counters/" + name); };
  constexpr std::uint64_t lanes = 4;  // InfiniBand's data counters are in units of four bytes.
  files.insert({
      {"counters/port_xmit_data", value("tx_bytes") / lanes},
      {"counters/port_rcv_data", value("rx_bytes") / lanes},
      {"counters/port_xmit_packets", value("tx_packets")},
      {"counters/port_rcv_packets", value("rx_packets")},
      {"counters/port_rcv_errors", value("rx_malformed") + value("rx_icrc_errors")},
      {"counters/port_xmit_discards",
       value("tx_dropped") + value("tx_unresolved") + value("tx_too_long")},
      {"hw_counters/lifespan", lifespan.count()},
  });
  return files;
}

}  // namespace

Recorder::Recorder(const Subjects& subjects, CounterBoard& board)
    : subjects_(subjects), board_(board) {
  read_links();
  subjects_.for_each(write_counter_files);
  thread_ = std::jthread{[this](const std::stop_token& stop) { work(stop); }};
}

void Recorder::work(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  const std::stop_callback wake{stop, [this] { os::ring(board_.on_sampler()); }};
  bool has_complained = false;
  for (auto due = Clock::now() + lifespan; !stop.stop_requested();) {
    const Duration wait = board_.is_sampled() ? while_sampled : due - Clock::now();
    eventfd_t rings = 0;
    if (os::wait_readable(board_.on_sampler(), std::max(wait, Duration{})))
      ::eventfd_read(board_.on_sampler().get(), &rings);
    try {
      read_links();
      if (Clock::now() < due) continue;
      due = Clock::now() + lifespan;
      subjects_.for_each(write_counter_files);
    } catch (const std::exception& error) {
      if (has_complained) continue;
      has_complained = try_allocating(
          [&] { os::log(std::string{"the counters in sysfs may be old: "} + error.what()); });
    }
  }
}

void Recorder::read_links() {
  subjects_.for_each([](const Subject& subject) {
    if (subject.ask_link) subject.ask_link();
  });
  board_.publish_links();
}

void write_counter_files(const Subject& subject) {
  for (const auto& [file, value] : files_of(subject.counters)) {
    if (subject.written.contains(file) && subject.written[file] == value) continue;
    replace_port_file(subject.sysfs_root, subject.name, file, std::to_string(value));
    subject.written[file] = value;
  }
}

}  // namespace spindrift::monitor
