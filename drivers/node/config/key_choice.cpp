#include "node/config/key_choice.hpp"

namespace spindrift::node {

handshake::ReadKeys reader_of(const KeyFile& file) {
  if (!file) return {};
  return [path = *file] { return crypto::read_key_file(path); };
}

void use_key_file(engine::DeviceConfig& device, const KeyFile& file) {
  if (file) device.keys.read_keys = reader_of(file);
}

std::vector<wire::KeyId> check_key_file(const std::string& origin, const KeyFile& file) {
  try {
    return file ? crypto::ids_of(crypto::read_key_file(*file)) : std::vector<wire::KeyId>{};
  } catch (const BadValue& mistake) {
    throw config::UsageError{origin + ": " + mistake.what()};
  }
}

}  // namespace spindrift::node
