// The part of the client protocol with which an operator's commands look at an engine, or reload
// it.
#pragma once

#include <bit>
#include <string_view>

#include "abi/requests.hpp"
#include "abi/ring.hpp"

namespace spindrift::abi {

inline DeviceName device_name(std::string_view text) {
  DeviceName name{};
  text.copy(name.data(), name.size() - 1);
  return name;
}

/// The reply brings a file of JSON.
struct ReadStatistics {
  static constexpr Operation operation = Operation::read_statistics;
  using Reply = Done;

  // These lists can be long.
  std::uint32_t with_qps = 0;
  std::uint32_t with_paths = 0;
};

/// The reply brings a file that monitor::CounterView reads.
struct MapCounters {
  static constexpr Operation operation = Operation::map_counters;
  using Reply = Done;

  DeviceName device{};
};

/// This header starts each slot of a capture's ring. The ring's notice counts the frames that found
/// it full.
struct CapturedFrame {
  std::int64_t nanoseconds = 0;  // since 1970
  std::uint32_t size = 0;
  std::uint32_t kept = 0;
};

/// The request brings a sealed memory file with a ring for each core. The capture lasts until the
/// connection closes.
struct StartCapture {
  static constexpr Operation operation = Operation::start_capture;
  using Reply = Done;
  static constexpr std::uint32_t max_kept = 16384;

  DeviceName device{};
  std::uint32_t kept = 0;  // So many of each frame's bytes are kept.
  std::uint32_t reserved = 0;

  RingShape shape() const {
    constexpr std::uint32_t max_bytes = 64 << 20;
    const std::uint32_t stride = RingShape::holding(1, sizeof(CapturedFrame) + kept).stride;
    return {std::bit_floor(max_bytes / stride), stride};
  }
};

/// Sends probes to a peer. Those of one series are numbered from 0, in the order sent.
struct SendProbes {
  static constexpr Operation operation = Operation::send_probes;
  static constexpr std::size_t max_probes = 64;
  struct Reply {
    std::array<std::uint16_t, max_probes> source_ports{};
    std::array<std::uint8_t, 16> source{};
  };
  struct Probe {
    std::uint16_t path = 0;
    std::uint16_t size = 0;  // of the IP packet
  };

  DeviceName device{};
  std::array<std::uint8_t, 16> peer{};
  std::uint32_t scope = 0;     // the interface of a link-local peer
  std::uint16_t is_first = 0;  // These probes start a new series.
  std::uint16_t count = 0;
  std::array<Probe, max_probes> probes{};
};

/// Asks for the round trips of some probes in nanoseconds. One with no answer yet has 0.
struct ReadEchoes {
  static constexpr Operation operation = Operation::read_echoes;
  using Reply = std::array<std::uint32_t, SendProbes::max_probes>;

  std::uint32_t first = 0;
};

/// Has a daemon read its configuration again. The reply comes when that is over, and brings a file
/// of text: a line for each change, or else the reason.
struct Reload {
  static constexpr Operation operation = Operation::reload;
  enum class Reply : std::uint32_t {
    applied,
    refused,  // The configuration is bad, and nothing has changed.
    failed,
  };

  // Unless the inode is 0, the daemon's configuration must be this file.
  std::uint64_t file_device = 0;
  std::uint64_t file_inode = 0;
};

}  // namespace spindrift::abi
