#pragma once

#include <cstdint>
#include <span>

#include "base/non_movable.hpp"
#include "wire/sealed.hpp"

namespace spindrift::net {

/// A cipher holds the key of one direction of one epoch. A packet's number makes its nonce.
class Cipher : public Interface {
 public:
  /// Writes the ciphertext and then the tag. No number may be given twice.
  virtual void encrypt(std::uint32_t number, const wire::AssociatedData& associated,
                       wire::ByteView plaintext, std::uint8_t* to) = 0;
  /// Decrypts in place, and returns whether the tag is right. If not, the text must not be used.
  virtual bool decrypt(std::uint32_t number, const wire::AssociatedData& associated,
                       std::span<std::uint8_t> text, const wire::Tag& tag) = 0;
};

}  // namespace spindrift::net
