// A user names a key file with --key or `key_file`. Only an engine that will use it reads it.
#pragma once

#include <filesystem>
#include <optional>

#include "config/setting.hpp"
#include "crypto/key_file.hpp"
#include "engine/device.hpp"

namespace spindrift::node {

using KeyFile = std::optional<std::filesystem::path>;

/// An option's path is taken from the working directory. A configuration's must be absolute, since
/// others may read that elsewhere.
template <class Target>
config::Setting<Target> key_setting(KeyFile Target::*field) {
  config::Setting<Target> setting{
      {"key_file", "--key", "FILE", "Encrypt and authenticate, and accept nothing else"},
      "the absolute path of a file from `spindrift keygen`",
      [field](Target& target, const std::string& text) {
        crypto::require_no_key_in(text);
        return (target.*field).emplace(text).is_absolute() && text.find('\0') == std::string::npos;
      }};
  setting.anchor = [](const std::string& text) {
    return text.empty() ? text : std::filesystem::absolute(text).string();
  };
  return setting;
}

/// Returns none if there is no file.
handshake::ReadKeys reader_of(const KeyFile& file);
/// Has the device follow that file, if there is one.
void use_key_file(engine::DeviceConfig& device, const KeyFile& file);
/// Returns the ids of its keys, if there is one. Throws UsageError, which begins with `origin`.
std::vector<wire::KeyId> check_key_file(const std::string& origin, const KeyFile& file);

}  // namespace spindrift::node
