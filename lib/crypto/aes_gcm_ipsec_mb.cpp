#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>

#include <stdexcept>

#include "crypto/aes_gcm.hpp"
#include "crypto/openssl.hpp"
#include "crypto/secret_memory.hpp"

namespace spindrift::crypto {
namespace {

/// These are the library's routines for this processor. They keep no state, so all cores share
/// them.
struct Routines {
  aes_gcm_pre_t expand;
  aes_gcm_enc_dec_t encrypt;
  aes_gcm_enc_dec_t decrypt;
};

const Routines& routines() {
  static const Routines chosen = [] {
    if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul"))
      throw std::runtime_error("a key needs a processor with AES-NI and PCLMULQDQ");
    const Owned<IMB_MGR, free_mb_mgr> manager{alloc_mb_mgr(0)};
    expect(manager);
    init_mb_mgr_auto(manager.get(), nullptr);
    if (const int error = imb_get_errno(manager.get()))
      throw std::runtime_error(std::string{"intel-ipsec-mb: "} + imb_get_strerror(error));
    return Routines{manager->gcm128_pre, manager->gcm128_enc, manager->gcm128_dec};
  }();
  return chosen;
}

class AesGcm final : public net::Cipher, public Secret {
 public:
  explicit AesGcm(const PacketKey& secret) : iv_(secret.iv) {
    routines_.expand(secret.key.data(), &schedule_);
  }

  void encrypt(std::uint32_t number, const wire::AssociatedData& associated,
               wire::ByteView plaintext, std::uint8_t* to) override {
    routines_.encrypt(&schedule_, &state_, to, plaintext.data(), plaintext.size(),
                      nonce_for(iv_, number).data(), associated.data(), associated.size(),
                      to + plaintext.size(), sizeof(wire::Tag));
  }

  bool decrypt(std::uint32_t number, const wire::AssociatedData& associated,
               std::span<std::uint8_t> text, const wire::Tag& tag) override {
    wire::Tag computed{};
    routines_.decrypt(&schedule_, &state_, text.data(), text.data(), text.size(),
                      nonce_for(iv_, number).data(), associated.data(), associated.size(),
                      computed.data(), computed.size());
    return CRYPTO_memcmp(computed.data(), tag.data(), tag.size()) == 0;
  }

 private:
  Routines routines_ = routines();
  Nonce iv_;
  gcm_context_data state_{};
  alignas(Secret::alignment) gcm_key_data schedule_{};
};

}  // namespace

void require_aes_gcm() { routines(); }

std::unique_ptr<net::Cipher> create_aes_gcm(const PacketKey& secret) {
  return std::make_unique<AesGcm>(secret);
}

}  // namespace spindrift::crypto
