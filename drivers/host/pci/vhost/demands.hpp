// How a core asks the function's thread for translations.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/address_range.hpp"

namespace spindrift::pci::vhost {

/// The function's thread may write to it while it is `asked`, and the core otherwise.
struct Demand {
  enum class State : std::uint8_t { idle, asked, refused };

  std::atomic<State> state = State::idle;
  AddressRange pages;
  bool is_write = false;
  std::uint64_t refused_page = 0;
  std::uint64_t refused_in_era = 0;
};

struct Demands {
  std::array<Demand, 32> slots;
  /// It grows whenever the host may have mapped more. A refusal from an earlier era is void.
  std::atomic<std::uint64_t> era = 0;
};

}  // namespace spindrift::pci::vhost
