#include "monitor/capture.hpp"

#include <chrono>

namespace spindrift::monitor {

Capture::Capture(engine::Device& device, const abi::StartCapture& request,
                 const os::Descriptor& rings)
    : device_(device), rings_(os::Mapping::shared(rings)) {
  const auto slices = device.slices();
  require(slices.front()->tap() == nullptr, EBUSY);
  require(request.kept <= abi::StartCapture::max_kept, EINVAL);
  const abi::RingShape shape = request.shape();
  require(rings_.bytes().size() == slices.size() * shape.bytes(), EINVAL);
  for (std::size_t core = 0; core < slices.size(); ++core)
    taps_.emplace_back(abi::RingProducer{shape.for_core(rings_.bytes().data(), core), shape},
                       request.kept);
  for (const auto& slice : slices) {
    const engine::CoreIndex core = slice->core().index;
    device.control().call(core, [&] { slice->set_tap(&taps_[core]); });
  }
}

Capture::~Capture() {
  for (const auto& slice : device_.slices())
    device_.control().call(slice->core().index, [&] { slice->set_tap(nullptr); });
}

void Capture::Tap::note_time() {
  since_1970_ = std::chrono::system_clock::now().time_since_epoch();
}

void Capture::Tap::on_frame(wire::ByteView frame) {
  std::byte* slot = ring_.claim();
  if (slot == nullptr) return ring_.notice().store(++dropped_, std::memory_order_relaxed);
  const auto size = static_cast<std::uint32_t>(frame.size());
  const abi::CapturedFrame header{since_1970_.count(), size, std::min(size, kept_)};
  std::memcpy(slot, &header, sizeof header);
  std::memcpy(slot + sizeof header, frame.data(), header.kept);
  ring_.publish();
}

}  // namespace spindrift::monitor
