#include "diagnostics/capture_rings.hpp"

#include <algorithm>

#include "diagnostics/engine.hpp"
#include "os/socket.hpp"

namespace spindrift::diagnostics {

CaptureRings::CaptureRings(client::Connection& engine, const abi::StartCapture& request,
                           std::size_t cores)
    : engine_(engine) {
  const abi::RingShape shape = request.shape();
  const os::Descriptor file = os::create_shared_memory("spindrift-capture", cores * shape.bytes());
  memory_ = os::Mapping::shared(file);
  std::ranges::fill(memory_.bytes(), std::byte{});  // This spares the cores the page faults.
  for (std::size_t core = 0; core < cores; ++core)
    rings_.emplace_back(shape.for_core(memory_.bytes().data(), core), shape);
  try {
    engine.call(request, std::array{file.get()});
  } catch (const std::system_error& refusal) {
    explain_refusal(refusal, "capture");
  }
}

std::uint64_t CaptureRings::record(fabric::PcapWriter& pcap, Vigil& vigil,
                                   std::uint64_t max_frames) {
  std::uint64_t written = 0;
  for (Duration rest{};
       written < max_frames && !pcap.flush() && vigil.wait_until(Vigil::Clock::now() + rest);) {
    const std::uint64_t moved = move_to(pcap, max_frames - written);
    written += moved;
    rest = moved > 0 ? 0ms : 1ms;
  }
  // The engine hangs up once its cores have let go of the rings.
  ::shutdown(engine_.socket().get(), SHUT_WR);
  os::has_hung_up(engine_.socket().get(), 1s);
  return written + move_to(pcap, max_frames - written);
}

std::uint64_t CaptureRings::move_to(fabric::PcapWriter& pcap, std::uint64_t max_frames) {
  std::vector<const abi::CapturedFrame*> frames;
  std::vector<std::uint32_t> taken(rings_.size());
  for (std::size_t core = 0; core < rings_.size(); ++core) {
    taken[core] = rings_[core].waiting();
    std::generate_n(std::back_inserter(frames), taken[core], [&] {
      return reinterpret_cast<const abi::CapturedFrame*>(rings_[core].take());
    });
  }
  std::ranges::stable_sort(frames, {}, [](const auto* frame) { return frame->nanoseconds; });
  frames.resize(std::min<std::uint64_t>(frames.size(), max_frames));
  for (const abi::CapturedFrame* frame : frames) {
    pcap.write({reinterpret_cast<const std::uint8_t*>(frame + 1), frame->kept},
               std::chrono::system_clock::time_point{Duration{frame->nanoseconds}},
               frame->size - frame->kept);
  }
  for (std::size_t core = 0; core < rings_.size(); ++core) rings_[core].release(taken[core]);
  return frames.size();
}

std::uint64_t CaptureRings::missed() const {
  std::uint64_t sum = 0;
  for (const abi::RingConsumer& ring : rings_) sum += ring.notice().load();
  return sum;
}

}  // namespace spindrift::diagnostics
