#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/non_movable.hpp"
#include "crypto/secret_memory.hpp"
#include "wire/handshake.hpp"

namespace spindrift::crypto {

/// This holds what is derived from one line of a key file, each part for one purpose.
class ClusterKey : NonMovable, public Secret {
 public:
  using Bytes = std::array<std::uint8_t, 32>;

  explicit ClusterKey(const Bytes& secret);

  wire::KeyId id() const { return id_; }
  wire::ByteView tls_psk() const { return tls_psk_; }
  /// Returns the MAC of a handshake packet. It binds the packet to its sender and its receiver.
  wire::Mac mac_of(const wire::IpAddress& source, const wire::IpAddress& destination,
                   wire::ByteView body) const;
  /// `body` ends with the MAC to be checked.
  bool has_made(const wire::IpAddress& source, const wire::IpAddress& destination,
                wire::ByteView body) const;

 private:
  Bytes tls_psk_{};
  Bytes mac_key_{};
  wire::KeyId id_{};
};

/// The first is used, and all are accepted.
using Keyring = std::vector<std::shared_ptr<const ClusterKey>>;
std::vector<wire::KeyId> ids_of(const Keyring& keys);

}  // namespace spindrift::crypto
