#include "crypto/cluster_key.hpp"

#include <openssl/hmac.h>

#include <algorithm>
#include <string>

#include "crypto/openssl.hpp"

namespace spindrift::crypto {
namespace {

void hmac(const ClusterKey::Bytes& key, const auto& text, ClusterKey::Bytes& result) {
  const StackWiper wiper;
  expect(HMAC(EVP_sha256(), key.data(), sizeof key,
              reinterpret_cast<const std::uint8_t*>(text.data()), text.size(), result.data(),
              nullptr));
}

/// This is HKDF-Expand of RFC 5869, for one block.
void expand(const ClusterKey::Bytes& secret, const char* info, ClusterKey::Bytes& result) {
  hmac(secret, std::string{info} + '\x01', result);
}

}  // namespace

ClusterKey::ClusterKey(const Bytes& secret) {
  start_openssl();
  expand(secret, "spindrift tls psk", tls_psk_);
  expand(secret, "spindrift handshake mac", mac_key_);
  Bytes name;
  expand(secret, "spindrift key id", name);
  id_ = wire::KeyId{wire::Reader{name.data()}.u32()};
}

wire::Mac ClusterKey::mac_of(const wire::IpAddress& source, const wire::IpAddress& destination,
                             wire::ByteView body) const {
  std::vector<std::uint8_t> text(2 * sizeof source.bytes + body.size());
  wire::Writer out{text.data()};
  for (const wire::ByteView part : {wire::ByteView{source.bytes}, {destination.bytes}, body})
    out.bytes(part);
  Bytes whole;
  hmac(mac_key_, text, whole);
  wire::Mac mac;
  wire::Reader{whole.data()}.bytes(mac);
  return mac;
}

bool ClusterKey::has_made(const wire::IpAddress& source, const wire::IpAddress& destination,
                          wire::ByteView body) const {
  const wire::Mac mac = mac_of(source, destination, body.first(body.size() - sizeof mac));
  return CRYPTO_memcmp(mac.data(), body.last(sizeof mac).data(), sizeof mac) == 0;
}

std::vector<wire::KeyId> ids_of(const Keyring& keys) {
  std::vector<wire::KeyId> ids(keys.size());
  std::ranges::transform(keys, ids.begin(), &ClusterKey::id);
  return ids;
}

}  // namespace spindrift::crypto
