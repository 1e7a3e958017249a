#pragma once

#include <optional>
#include <string>
#include <vector>

#include "node/config/key_choice.hpp"

namespace spindrift::node {

/// The keys that a reload has read for a device, and has yet to give it.
class KeyChange {
 public:
  /// Throws BadValue. The device must have a key exactly if there is a file.
  KeyChange(engine::Device& device, const KeyFile& file);

  /// Returns a line for the operator, unless the keys are those that the device has and that
  /// `reported` names. The device also follows its file by itself, and may have been first.
  std::optional<std::string> commit(std::vector<wire::KeyId>& reported);

 private:
  engine::Device& device_;
  handshake::ReadKeys source_;
  crypto::Keyring keys_;
};

}  // namespace spindrift::node
