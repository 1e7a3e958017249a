// These read the fields of an engine's statistics.
#pragma once

#include <string>

#include "base/text.hpp"
#include "diagnostics/engine.hpp"
#include "wire/sealed.hpp"

namespace spindrift::app::inspect {

using diagnostics::Json;

/// The text is fit for a terminal, and "-" stands for null.
inline std::string text(const Json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

/// A number that an earlier engine does not have counts as 0.
inline double number(const Json& object, const char* key) { return object.value(key, 0.0); }

/// Returns the id of the key that a device uses, or "none".
inline std::string key_of(const Json& device) {
  const Json keys = device.value("keys", Json::array());
  return keys.empty() ? "none" : text(keys.front());
}

/// Returns how much larger than its RoCE MTU a device's IP packets may be.
inline std::size_t overhead_of(const Json& device) {
  return wire::max_ip_overhead + (key_of(device) == "none" ? 0 : wire::sealing_overhead);
}

inline bool is_socket(const Json& device) { return device.value("driver", "socket") == "socket"; }

inline bool is_tenant(const Json& device) { return !device.value("tenant", Json{}).is_null(); }

/// It is empty unless DPDK owns the device's port.
inline std::string dpdk_port_of(const Json& device) {
  const Json port = device.value("settings", Json::object()).value("dpdk", Json{});
  return port.is_null() ? "" : port.get<std::string>();
}

inline bool is_emulated(const Json& device) { return device.value("driver", "") == "emulated"; }

}  // namespace spindrift::app::inspect
