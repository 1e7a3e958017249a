// One end of a TLS 1.3 handshake with an external pre-shared key and X25519. It takes and gives
// whole flights, and ends by exporting the packets' keys.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "crypto/aes_gcm.hpp"
#include "crypto/cluster_key.hpp"
#include "crypto/openssl.hpp"

struct ssl_st;

namespace spindrift::crypto {

struct PacketKeys : Secret {
  PacketKey initiators;  // The initiator sends under this one.
  PacketKey responders;
};

/// Makes what all handshakes share, so that the first is as quick as the others.
void prepare_tls();

class TlsHandshake : NonMovable {
 public:
  enum class Role : std::uint8_t { client, server };

  TlsHandshake(Role role, std::shared_ptr<const ClusterKey> key);

  /// Takes the peer's flight, or at a client's start nothing. Returns ours, unless it has failed.
  std::optional<std::vector<std::uint8_t>> advance(wire::ByteView flight);
  /// Gives none unless the handshake is complete, and was made under the key.
  std::unique_ptr<PacketKeys> export_keys();

 private:
  struct Glue;
  friend void prepare_tls();

  static void free(ssl_st* connection);

  std::shared_ptr<const ClusterKey> key_;
  Owned<ssl_st, free> connection_;
};

}  // namespace spindrift::crypto
