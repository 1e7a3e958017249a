#pragma once

#include <vector>

#include "abi/inspection.hpp"
#include "diagnostics/vigil.hpp"
#include "fabric/pcap_writer.hpp"
#include "os/mapping.hpp"

namespace spindrift::diagnostics {

/// A device's cores copy its frames into these rings, from when they are made.
class CaptureRings {
 public:
  CaptureRings(client::Connection& engine, const abi::StartCapture& request, std::size_t cores);

  /// Writes frames until the vigil ends, the file fails or it has `max_frames`. It then ends the
  /// connection, and returns how many it has written.
  std::uint64_t record(fabric::PcapWriter& pcap, Vigil& vigil, std::uint64_t max_frames);
  /// Returns how many frames found their ring full.
  std::uint64_t missed() const;

 private:
  /// Writes those that wait, oldest first, and returns how many.
  std::uint64_t move_to(fabric::PcapWriter& pcap, std::uint64_t max_frames);

  client::Connection& engine_;
  os::Mapping memory_;
  std::vector<abi::RingConsumer> rings_;
};

}  // namespace spindrift::diagnostics
