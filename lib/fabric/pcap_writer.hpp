#pragma once

#include <chrono>
#include <string>
#include <system_error>

#include "base/non_movable.hpp"
#include "os/descriptor.hpp"
#include "wire/bytes.hpp"

namespace spindrift::fabric {

/// Writes Ethernet frames as a classic pcap file. A failure ends the capture, not the traffic.
class PcapWriter : NonMovable {
 public:
  /// Several may add to the end of a file that has its header, since each writes whole records.
  enum class Start : std::uint8_t { with_header, at_end };

  explicit PcapWriter(os::Descriptor file, Start start = Start::with_header);

  /// `cut` more bytes followed those given.
  void write(wire::ByteView frame, std::chrono::system_clock::time_point when, std::size_t cut = 0);
  void write_out();
  /// The same, and returns the first failure, if there has been one.
  std::error_code flush();

 private:
  std::error_code failure_;
  os::Descriptor file_;
  std::string pending_;
};

}  // namespace spindrift::fabric
