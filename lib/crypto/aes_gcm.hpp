// AES-128-GCM, from intel-ipsec-mb on amd64 and from OpenSSL elsewhere.
#pragma once

#include <array>
#include <memory>

#include "net/cipher.hpp"

namespace spindrift::crypto {

using Nonce = std::array<std::uint8_t, 12>;

/// This is the secret of one direction of one epoch.
struct PacketKey {
  std::array<std::uint8_t, 16> key;
  Nonce iv;
};

/// The number goes into the end of the IV, as in RFC 8446, section 5.3.
inline Nonce nonce_for(const Nonce& iv, std::uint32_t number) {
  Nonce nonce = iv;
  wire::Writer{&nonce[8]}.u32(wire::Reader{&iv[8]}.u32() ^ number);
  return nonce;
}

/// Throws, with the reason, if this processor cannot run the cipher.
void require_aes_gcm();
std::unique_ptr<net::Cipher> create_aes_gcm(const PacketKey& secret);

}  // namespace spindrift::crypto
