// Copies a device's frames into rings that `spindrift capture` reads. A core never waits for it.
#pragma once

#include <deque>

#include "abi/inspection.hpp"
#include "engine/device.hpp"
#include "os/mapping.hpp"

namespace spindrift::monitor {

class Capture : NonMovable {
 public:
  Capture(engine::Device& device, const abi::StartCapture& request, const os::Descriptor& rings);
  ~Capture();

  const engine::Device& device() const { return device_; }

 private:
  class Tap final : public net::FrameTap {
   public:
    Tap(abi::RingProducer ring, std::uint32_t kept) : ring_(ring), kept_(kept) {}
    void note_time() override;
    void on_frame(wire::ByteView frame) override;

   private:
    abi::RingProducer ring_;
    std::uint32_t kept_;
    std::uint32_t dropped_ = 0;
    Duration since_1970_{};
  };

  engine::Device& device_;
  os::Mapping rings_;
  std::deque<Tap> taps_;
};

}  // namespace spindrift::monitor
