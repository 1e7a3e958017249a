// A survey probes the paths to a peer, through the engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "client/connection.hpp"
#include "wire/address.hpp"

namespace spindrift::diagnostics {

struct Peer {
  /// Takes an address or a host's name. Throws UsageError.
  static Peer named(const std::string& name);

  wire::IpAddress address;
  std::uint32_t scope = 0;
};

struct SurveyedPath {
  static constexpr std::size_t probes = 20;

  std::uint16_t source_port = 0;
  std::vector<Duration> round_trips{};  // They are the small probes', in rising order.
  std::size_t max_packet = 0;           // No larger probe was answered.

  bool is_dead() const { return round_trips.empty(); }
};

struct Survey {
  wire::IpAddress source;  // The probes came from this address of the device's.
  std::vector<SurveyedPath> paths;
};

/// Tries IP packets of up to `max_size` bytes. Throws std::system_error if the engine refuses.
Survey survey_paths(client::Connection& engine, const std::string& device, const Peer& peer,
                    std::size_t max_size);

}  // namespace spindrift::diagnostics
