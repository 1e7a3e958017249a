// A key file has one cluster key on each line. See doc/deployment.md.
#pragma once

#include <filesystem>
#include <string_view>

#include "crypto/cluster_key.hpp"

namespace spindrift::crypto {

// These three throw BadValue, which never quotes a key.
Keyring parse_keys(std::string_view text);
Keyring read_key_file(const std::filesystem::path& path);
/// Refuses a key that was given in place of its file's name, before a message can repeat it.
void require_no_key_in(std::string_view name);

/// Makes a file with one new key, for its owner alone. Throws std::system_error, also if it exists.
wire::KeyId write_new_key_file(const std::filesystem::path& path);

}  // namespace spindrift::crypto
