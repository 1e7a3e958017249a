// These packets carry TLS's flights, and say why a packet was refused. See doc/protocol.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "wire/sealed.hpp"

namespace spindrift::wire {

/// This is the public name of a cluster key, and tells nothing of the key.
enum class KeyId : std::uint32_t {};
/// Returns eight hexadecimal digits, as at the end of the key's line in its file.
std::string to_string(KeyId id);

using Mac = std::array<std::uint8_t, 16>;

struct HandshakeMessage {
  enum class Kind : std::uint8_t {
    offer = 1,  // It holds the ClientHello.
    answer,     // It holds the server's flight.
    finish,     // It holds the client's Finished.
    done,       // The responder has the keys.
    forgotten,  // The sender has no epoch `responder`. It holds the tag of the packet that named
                // it.
    refusal,    // The sender has a key, and not the one that was used, if any.
    keyless,    // The sender has no key.
  };
  static constexpr std::size_t max_data = 512;

  Kind kind = Kind::offer;
  std::uint8_t traffic_class = 0;
  KeyId key{};
  KeyEpochId initiator{};
  /// In an offer, only the core that it names counts.
  KeyEpochId responder{};
  std::vector<std::uint8_t> data{};

  /// `body` runs from the BTH through the MAC, which is left unchecked.
  static std::optional<HandshakeMessage> parse(ByteView body);
  /// Returns all that comes before the MAC.
  std::vector<std::uint8_t> encode() const;
};

/// Returns whether a packet, from its BTH through its pad, is of a handshake's opcode and size.
bool is_handshake(ByteView body);

}  // namespace spindrift::wire
