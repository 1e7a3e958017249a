// These read the fields of an engine's statistics.
#pragma once

#include <string>

#include "base/text.hpp"
#include "diagnostics/engine.hpp"

namespace spindrift::app::inspect {

using diagnostics::Json;

/// The text is fit for a terminal, and "-" stands for null.
inline std::string text(const Json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

/// A number that an earlier engine does not have counts as 0.
inline double number(const Json& object, const char* key) { return object.value(key, 0.0); }

inline bool is_emulated(const Json& device) { return device.value("driver", "") == "emulated"; }

}  // namespace spindrift::app::inspect
