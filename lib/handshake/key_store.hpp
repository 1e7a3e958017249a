#pragma once

#include "handshake/context.hpp"

namespace spindrift::handshake {

/// The store holds a device's cluster keys, and follows their file, so that they can be rotated.
class KeyStore final : Timer {
 public:
  /// Throws what the first reading throws. `on_change` is called when it has other keys.
  KeyStore(const Context& context, std::function<void()> on_change);

  /// From now on it follows `source`, which has just given `keys`. It must have had keys before.
  void follow(ReadKeys source, crypto::Keyring keys);

  /// The first is the one in use. A device without a key has none.
  const crypto::Keyring& keys() const { return keys_; }
  std::vector<wire::KeyId> ids() const;
  /// Gives none unless that key is accepted.
  std::shared_ptr<const crypto::ClusterKey> find(wire::KeyId id) const;

 private:
  void on_timer(Instant now) override;
  void take(crypto::Keyring keys);

  const Context& context_;
  std::function<void()> on_change_;
  ReadKeys source_;
  crypto::Keyring keys_;
  std::string complaint_;  // The operator hears of each fault once.
};

/// Returns text such as "now uses key 72628a39, and accepts 72628a39, 0c11f0e2".
std::string describe_keys(std::span<const wire::KeyId> ids);

}  // namespace spindrift::handshake
