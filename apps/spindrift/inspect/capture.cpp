#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "fabric/pcap_writer.hpp"
#include "inspect/commands.hpp"
#include "inspect/engine.hpp"
#include "inspect/vigil.hpp"
#include "launch/output_file.hpp"
#include "os/log.hpp"
#include "os/mapping.hpp"
#include "os/socket.hpp"

namespace spindrift::app::inspect {
namespace {

/// The rings into which a device's cores copy its frames.
class Rings {
 public:
  Rings(client::Connection& engine, const abi::StartCapture& request, std::size_t cores) {
    const abi::RingShape shape = request.shape();
    const os::Descriptor file =
        os::create_shared_memory("spindrift-capture", cores * shape.bytes());
    memory_ = os::Mapping::shared(file);
    std::ranges::fill(memory_.bytes(), std::byte{});  // or the cores would have to get the pages
    for (std::size_t core = 0; core < cores; ++core)
      rings_.emplace_back(shape.for_core(memory_.bytes().data(), core), shape);
    try {
      engine.call(request, std::array{file.get()});
    } catch (const std::system_error& refusal) {
      explain_refusal(refusal, "capture");
    }
  }

  /// Writes up to `most` of those that wait, oldest first. Returns how many.
  std::uint64_t move_to(fabric::PcapWriter& pcap, std::uint64_t most) {
    std::vector<const abi::CapturedFrame*> frames;
    std::vector<std::uint32_t> taken(rings_.size());
    for (std::size_t core = 0; core < rings_.size(); ++core) {
      taken[core] = rings_[core].waiting();
      std::generate_n(std::back_inserter(frames), taken[core], [&] {
        return reinterpret_cast<const abi::CapturedFrame*>(rings_[core].take());
      });
    }
    std::ranges::stable_sort(frames, {}, [](const auto* frame) { return frame->nanoseconds; });
    frames.resize(std::min<std::uint64_t>(frames.size(), most));
    for (const abi::CapturedFrame* frame : frames) {
      pcap.write({reinterpret_cast<const std::uint8_t*>(frame + 1), frame->kept},
                 std::chrono::system_clock::time_point{Duration{frame->nanoseconds}},
                 frame->size - frame->kept);
    }
    for (std::size_t core = 0; core < rings_.size(); ++core) rings_[core].release(taken[core]);
    return frames.size();
  }

  std::uint64_t missed() const {
    std::uint64_t sum = 0;
    for (const abi::RingConsumer& ring : rings_) sum += ring.notice().load();
    return sum;
  }

 private:
  os::Mapping memory_;
  std::vector<abi::RingConsumer> rings_;
};

}  // namespace

void capture(const Request& request) {
  const std::string output = request.output == "-" ? "" : request.output;
  if (output.empty() && ::isatty(STDOUT_FILENO) != 0)
    throw config::UsageError{
        "capture: standard output is a terminal; expected --output FILE or a pipe"};
  launch::check_output("--output", output);
  client::Connection engine = connect_to_engine("capture");
  const Json device = statistics(engine, request.device).at("devices").at(0);
  const std::string name = device.at("name");
  Rings rings{engine, {abi::device_name(name), request.snap_length}, device.at("cores").size()};
  std::signal(SIGPIPE, SIG_IGN);
  fabric::PcapWriter pcap{output.empty() ? os::duplicate(STDOUT_FILENO)
                                         : launch::open_output(output)};
  Vigil vigil{engine, request.duration};
  os::log("capturing on " + name);

  const std::uint64_t most = request.max_frames != 0 ? request.max_frames : UINT64_MAX;
  std::uint64_t written = 0;
  for (Duration rest{};
       written < most && !pcap.flush() && vigil.wait_until(Vigil::Clock::now() + rest);) {
    const std::uint64_t moved = rings.move_to(pcap, most - written);
    written += moved;
    rest = moved > 0 ? 0ms : 1ms;
  }
  // The engine hangs up once its cores have let go of the rings.
  ::shutdown(engine.socket().get(), SHUT_WR);
  os::has_hung_up(engine.socket().get(), 1s);
  written += rings.move_to(pcap, most - written);

  const std::error_code failure = pcap.flush();
  if (failure == std::errc::broken_pipe) return;  // the reader has seen enough
  if (failure) throw std::system_error(failure, "capture");
  os::log(fmt::format("{} frames captured, {} missed", written, rings.missed()));
  vigil.finish();
}

}  // namespace spindrift::app::inspect
