#include "diagnostics/path_survey.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <memory>
#include <thread>

#include "abi/inspection.hpp"
#include "config/usage_error.hpp"

namespace spindrift::diagnostics {
namespace {

using Probe = abi::SendProbes::Probe;

constexpr std::size_t batch = abi::SendProbes::max_probes;
constexpr std::uint16_t min_size = 88;  // The headers take this much over IPv6.
constexpr std::size_t size_step = 4;
constexpr std::size_t sizes_in_a_round = 11;  // Three rounds tell any two sizes apart.
constexpr int copies = 4;
constexpr Duration between_batches = 2ms;
constexpr Duration patience = 500ms;

class Prober {
 public:
  struct Echo {
    std::uint16_t source_port = 0;
    Duration round_trip{};  // It is zero without an answer.
  };

  Prober(client::Connection& engine, const std::string& device, const Peer& peer)
      : engine_(engine), request_{abi::device_name(device), peer.address.bytes, peer.scope} {}

  const wire::IpAddress& source() const { return source_; }

  /// Waits until all are answered, or for long enough.
  std::vector<Echo> probe(std::span<const Probe> probes) {
    std::vector<Echo> echoes(probes.size());
    for (std::size_t first = 0; first < probes.size(); first += batch) {
      request_.is_first = first == 0 ? 1 : 0;
      request_.count = static_cast<std::uint16_t>(std::min(batch, probes.size() - first));
      std::ranges::copy(probes.subspan(first, request_.count), request_.probes.begin());
      const abi::SendProbes::Reply reply = engine_.call(request_);
      source_ = {reply.source};
      for (std::size_t index = 0; index < request_.count; ++index)
        echoes[first + index].source_port = reply.source_ports[index];
      std::this_thread::sleep_for(between_batches);
    }
    const auto give_up = std::chrono::steady_clock::now() + patience;
    while (!collect(echoes) && std::chrono::steady_clock::now() < give_up)
      std::this_thread::sleep_for(10 * between_batches);
    return echoes;
  }

 private:
  /// Returns whether all are answered.
  bool collect(std::span<Echo> echoes) {
    for (std::uint32_t first = 0; first < echoes.size(); first += batch) {
      const auto times = engine_.call(abi::ReadEchoes{first});
      for (std::size_t index = 0; index < std::min(batch, echoes.size() - first); ++index)
        echoes[first + index].round_trip = Duration{times[index]};
    }
    return std::ranges::count(echoes, Duration{}, &Echo::round_trip) == 0;
  }

  client::Connection& engine_;
  abi::SendProbes request_;
  wire::IpAddress source_;
};

std::vector<Probe> small_probes(std::size_t paths, std::size_t each) {
  std::vector<Probe> probes(paths * each);
  for (std::size_t index = 0; index < probes.size(); ++index)
    probes[index] = {static_cast<std::uint16_t>(index % paths), min_size};
  return probes;
}

/// It also gives both hosts time to resolve their neighbours.
std::vector<SurveyedPath> list_paths(Prober& prober) {
  std::vector<SurveyedPath> paths;
  for (const Prober::Echo& echo : prober.probe(small_probes(batch, 1))) {
    // A device with pinned ports has fewer, and then starts again.
    if (!paths.empty() && echo.source_port == paths.front().source_port) break;
    paths.push_back({echo.source_port});
  }
  return paths;
}

void measure_round_trips(Prober& prober, std::vector<SurveyedPath>& paths) {
  const auto echoes = prober.probe(small_probes(paths.size(), SurveyedPath::probes));
  for (std::size_t index = 0; index < echoes.size(); ++index) {
    if (echoes[index].round_trip == Duration{}) continue;
    SurveyedPath& path = paths[index % paths.size()];
    path.round_trips.push_back(echoes[index].round_trip);
    path.max_packet = min_size;
  }
  for (SurveyedPath& path : paths) std::ranges::sort(path.round_trips);
}

/// Tries each path in steps above the largest size that has got through.
void try_sizes(Prober& prober, std::vector<SurveyedPath>& paths, std::size_t step,
               std::size_t max_size) {
  std::vector<Probe> probes;
  for (int copy = 0; copy < copies; ++copy) {
    for (std::size_t index = 0; index < paths.size(); ++index) {
      std::size_t size = paths[index].max_packet;
      for (std::size_t count = 0; size != 0 && size < max_size && count < sizes_in_a_round;
           ++count) {
        size = std::min(size + step, max_size);
        probes.push_back({static_cast<std::uint16_t>(index), static_cast<std::uint16_t>(size)});
      }
    }
  }
  const auto echoes = prober.probe(probes);
  for (std::size_t index = 0; index < probes.size(); ++index) {
    std::size_t& best = paths[probes[index].path].max_packet;
    if (echoes[index].round_trip != Duration{})
      best = std::max<std::size_t>(best, probes[index].size);
  }
}

}  // namespace

Peer Peer::named(const std::string& name) {
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, nullptr, &found)) {
    throw config::UsageError{
        fmt::format("doctor: cannot find {:?} ({}); expected an address or a host's name", name,
                    ::gai_strerror(error))};
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> all{found, ::freeaddrinfo};
  if (found->ai_family == AF_INET)
    return {wire::IpAddress::v4(
        ntohl(reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_addr.s_addr))};
  const auto& v6 = *reinterpret_cast<sockaddr_in6*>(found->ai_addr);
  return {wire::IpAddress::from_wire(v6.sin6_addr.s6_addr), v6.sin6_scope_id};
}

Survey survey_paths(client::Connection& engine, const std::string& device, const Peer& peer,
                    std::size_t max_size) {
  Prober prober{engine, device, peer};
  std::vector<SurveyedPath> paths = list_paths(prober);
  measure_round_trips(prober, paths);
  constexpr std::size_t middle = size_step * sizes_in_a_round;
  for (const std::size_t step : {max_size, middle * sizes_in_a_round, middle, size_step})
    try_sizes(prober, paths, step, max_size);
  return {prober.source(), std::move(paths)};
}

}  // namespace spindrift::diagnostics
