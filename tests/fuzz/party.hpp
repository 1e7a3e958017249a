#pragma once

#include <deque>

#include "fuzz/targets.hpp"
#include "property/draws.hpp"
#include "sim/application.hpp"

namespace spindrift::fuzz {

/// An application with a queue pair of each kind and one region, outside which the engine must not
/// reach.
class Party : NonMovable {
 public:
  static constexpr std::uint32_t size = 16384;

  Party(sim::World& world, sim::Host& host);

  void connect(Party& peer);
  /// A request, and a receive for it.
  void post(Party& peer, Script& script);
  void poll();
  void check() const { property::expect(!has_strayed_, "the engine reached outside a region"); }
  /// For an application that nobody has tampered with.
  void check_that_it_reaches(Party& peer, sim::World& world);

  sim::Application application;

 private:
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes_.data()); }

  std::vector<std::uint8_t> bytes_ = std::vector<std::uint8_t>(size);
  bool has_strayed_ = false;
  std::uint32_t key_;
  sim::Application::XrcQueue shared_;
  std::deque<sim::Application::QueuePair> qps_;
};

}  // namespace spindrift::fuzz
