#pragma once

#include "handshake/context.hpp"

namespace spindrift::handshake {

/// The store holds a device's cluster keys, and follows their file, so that they can be rotated.
class KeyStore final : Timer {
 public:
  /// Throws what the first reading throws.
  explicit KeyStore(const Context& context);

  /// The first is the one in use. A device without a key has none.
  const crypto::Keyring& keys() const { return keys_; }
  std::vector<wire::KeyId> ids() const;
  /// Gives none unless that key is accepted.
  std::shared_ptr<const crypto::ClusterKey> find(wire::KeyId id) const;

 private:
  void on_timer(Instant now) override;
  void read_again();

  const Context& context_;
  crypto::Keyring keys_;
  std::string complaint_;  // The operator hears of each fault once.
};

}  // namespace spindrift::handshake
