// Cluster keys for simulated hosts, and a witness of what their ciphers are given.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "crypto/key_file.hpp"
#include "sim/world.hpp"

namespace spindrift::sim {

/// Returns the line of a key whose bytes all have that value.
inline std::string key_line(std::uint8_t number) {
  crypto::ClusterKey::Bytes secret{};
  secret.fill(number);
  return fmt::format("spindrift-key-1:{:02x}{}\n", fmt::join(secret, ""),
                     to_string(crypto::ClusterKey{secret}.id()));
}

/// `file` stands for the key file, and may change while the host runs.
inline void give_key(HostOptions& host, const std::shared_ptr<const std::string>& file) {
  host.device.keys.read_keys = [file] { return crypto::parse_keys(*file); };
  host.device.link_state.frame_limit += wire::sealing_overhead;
}

inline void give_key(HostOptions& host, std::uint8_t number = 1) {
  give_key(host, std::make_shared<std::string>(key_line(number)));
}

/// It must outlive the hosts that it watches.
class NonceWitness : NonMovable {
 public:
  using Key = decltype(crypto::PacketKey::key);
  struct Use {
    crypto::Nonce iv{};
    std::set<crypto::Nonce> nonces{};
    std::uint64_t bytes = 0;
  };

  void watch(HostOptions& host) {
    host.device.keys.create_cipher = [this](const crypto::PacketKey& secret) {
      return std::make_unique<Watched>(*this, secret);
    };
  }

  std::map<Key, Use> uses;
  std::uint64_t encryptions = 0;
  std::uint64_t repeats = 0;

 private:
  class Watched final : public net::Cipher {
   public:
    Watched(NonceWitness& witness, const crypto::PacketKey& secret)
        : witness_(witness), use_(witness.uses[secret.key]), real_(crypto::create_aes_gcm(secret)) {
      iv_ = use_.iv = secret.iv;
    }

    void encrypt(std::uint32_t number, const wire::AssociatedData& associated,
                 wire::ByteView plaintext, std::uint8_t* to) override {
      ++witness_.encryptions;
      use_.bytes += plaintext.size();
      if (!use_.nonces.insert(crypto::nonce_for(iv_, number)).second) ++witness_.repeats;
      real_->encrypt(number, associated, plaintext, to);
    }

    bool decrypt(std::uint32_t number, const wire::AssociatedData& associated,
                 std::span<std::uint8_t> text, const wire::Tag& tag) override {
      return real_->decrypt(number, associated, text, tag);
    }

   private:
    NonceWitness& witness_;
    Use& use_;
    crypto::Nonce iv_{};
    std::unique_ptr<net::Cipher> real_;
  };
};

}  // namespace spindrift::sim
