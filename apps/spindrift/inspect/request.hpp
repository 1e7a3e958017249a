// The commands that look at a running engine share these options.
#pragma once

#include <optional>
#include <string>

#include "base/units.hpp"
#include "config/usage_error.hpp"

namespace spindrift::app::inspect {

enum class View : std::uint8_t { device, tenant, qp, peer, path };

struct Request {
  bool as_json = false;
  std::optional<View> view{};
  std::optional<Duration> interval{};
  std::optional<Duration> duration{};
  std::string device{};
  // These are for `capture`.
  std::string output{};  // Without it, frames go to standard output.
  std::uint32_t max_frames = 0;
  std::uint32_t snap_length = 4400;
  // These are for `doctor`.
  std::optional<std::string> peer{};
  std::optional<std::string> config{};
  std::optional<std::string> report{};  // If it is empty, a name is chosen.
  bool is_self_test = false;
};

const std::string& name_of(View view);

}  // namespace spindrift::app::inspect
