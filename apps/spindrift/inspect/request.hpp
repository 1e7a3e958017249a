// The options of the commands that look at a running engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "config/setting.hpp"

namespace spindrift::app::inspect {

enum class View : std::uint8_t { device, tenant, qp, peer, path };

struct Request {
  bool as_json = false;
  std::optional<View> view{};
  std::optional<Duration> interval{};
  std::optional<Duration> duration{};
  std::string device{};
  // For a capture.
  std::string output{};  // none for standard output
  std::uint32_t max_frames = 0;
  std::uint32_t snap_length = 4400;
  // For the doctor.
  std::optional<std::string> peer{};
  std::optional<std::string> config{};
};

using Options = config::Schema<Request>;

const Options& stat_options();
const Options& top_options();
const Options& capture_options();
const Options& doctor_options();

const std::string& name_of(View view);

}  // namespace spindrift::app::inspect
