// Probing the paths to a peer, through the engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "client/connection.hpp"
#include "wire/address.hpp"

namespace spindrift::app::inspect {

struct Peer {
  /// An address or a host's name. Throws UsageError.
  static Peer named(const std::string& name);

  wire::IpAddress address;
  std::uint32_t scope = 0;
};

struct SurveyedPath {
  static constexpr std::size_t probes = 20;

  std::uint16_t source_port = 0;
  std::vector<Duration> round_trips{};  // of the small probes that were answered, in rising order
  std::size_t max_packet = 0;           // that was answered

  bool is_dead() const { return round_trips.empty(); }
};

/// Tries IP packets of up to `largest` bytes. Throws std::system_error if the engine refuses.
std::vector<SurveyedPath> survey_paths(client::Connection& engine, const std::string& device,
                                       const Peer& peer, std::size_t largest);

}  // namespace spindrift::app::inspect
