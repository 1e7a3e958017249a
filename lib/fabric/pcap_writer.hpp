#pragma once

#include <chrono>
#include <string>

#include "base/pinned.hpp"
#include "os/descriptor.hpp"
#include "wire/bytes.hpp"

namespace spindrift::fabric {

/// Writes Ethernet frames as a classic pcap file. A failure to write throws.
class PcapWriter : Pinned {
 public:
  explicit PcapWriter(os::Descriptor file);

  void write(wire::ByteView frame, std::chrono::system_clock::time_point when);
  void flush();

 private:
  os::Descriptor file_;
  std::string pending_;
};

}  // namespace spindrift::fabric
