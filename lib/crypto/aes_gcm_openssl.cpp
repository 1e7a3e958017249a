#include <openssl/evp.h>

#include <cstdlib>

#include "crypto/aes_gcm.hpp"
#include "crypto/openssl.hpp"
#include "crypto/secret_memory.hpp"

namespace spindrift::crypto {
namespace {

class EvpAesGcm final : public net::Cipher, public Secret {
 public:
  explicit EvpAesGcm(const PacketKey& secret) : iv_(secret.iv) {
    expect(context_);
    expect(EVP_CipherInit_ex2(context_.get(), EVP_aes_128_gcm(), secret.key.data(), nullptr, 1,
                              nullptr));
  }

  void encrypt(std::uint32_t number, const wire::AssociatedData& associated,
               wire::ByteView plaintext, std::uint8_t* to) override {
    std::uint8_t* tag = to + plaintext.size();
    // Nothing here allocates or depends on the input. A failure would send a stale buffer in clear.
    if (!process(Way::encrypt, number, associated, plaintext, to) || !finish() ||
        EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, sizeof(wire::Tag), tag) != 1) {
      std::abort();
    }
  }

  bool decrypt(std::uint32_t number, const wire::AssociatedData& associated,
               std::span<std::uint8_t> text, const wire::Tag& tag) override {
    wire::Tag expected = tag;
    return process(Way::decrypt, number, associated, text, text.data()) &&
           EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, sizeof expected,
                               expected.data()) == 1 &&
           finish();
  }

 private:
  enum class Way : std::uint8_t { decrypt, encrypt };

  bool process(Way way, std::uint32_t number, const wire::AssociatedData& associated,
               wire::ByteView from, std::uint8_t* to) {
    int size = 0;
    return EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce_for(iv_, number).data(),
                              static_cast<int>(way), nullptr) == 1 &&
           EVP_CipherUpdate(context_.get(), nullptr, &size, associated.data(), sizeof associated) ==
               1 &&
           EVP_CipherUpdate(context_.get(), to, &size, from.data(),
                            static_cast<int>(from.size())) == 1;
  }

  bool finish() {
    int size = 0;
    wire::Tag nothing;
    return EVP_CipherFinal_ex(context_.get(), nothing.data(), &size) == 1;
  }

  Nonce iv_;
  Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_{EVP_CIPHER_CTX_new()};
};

}  // namespace

void require_aes_gcm() {}

std::unique_ptr<net::Cipher> create_aes_gcm(const PacketKey& secret) {
  start_openssl();
  return std::make_unique<EvpAesGcm>(secret);
}

}  // namespace spindrift::crypto
