#include "crypto/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <string_view>

namespace spindrift::crypto {
namespace {

/// The packet around the flight says which key it is.
constexpr std::array<std::uint8_t, 9> identity{'s', 'p', 'i', 'n', 'd', 'r', 'i', 'f', 't'};
constexpr std::string_view exporter_label = "EXPORTER-spindrift-packet-keys";
constexpr std::array<std::uint8_t, 2> aes_128_gcm_sha256{0x13, 0x01};

}  // namespace

struct TlsHandshake::Glue {
  /// OpenSSL takes an external key in the form of a session.
  static SSL_SESSION* session_for(SSL* connection) {
    const wire::ByteView psk =
        static_cast<TlsHandshake*>(SSL_get_app_data(connection))->key_->tls_psk();
    Owned<SSL_SESSION, SSL_SESSION_free> session{SSL_SESSION_new()};
    const bool is_made =
        session && SSL_SESSION_set1_master_key(session.get(), psk.data(), psk.size()) == 1 &&
        SSL_SESSION_set_cipher(session.get(),
                               SSL_CIPHER_find(connection, aes_128_gcm_sha256.data())) == 1 &&
        SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
    return is_made ? session.release() : nullptr;
  }

  static int offer_key(SSL* connection, const EVP_MD* /*only_one*/, const std::uint8_t** name,
                       std::size_t* size, SSL_SESSION** session) {
    *name = identity.data();
    *size = identity.size();
    *session = session_for(connection);
    return *session != nullptr ? 1 : 0;
  }

  static int find_key(SSL* connection, const std::uint8_t* name, std::size_t size,
                      SSL_SESSION** session) {
    const bool is_ours = std::ranges::equal(std::span{name, size}, identity);
    *session = is_ours ? session_for(connection) : nullptr;
    return *session != nullptr ? 1 : 0;
  }

  /// OpenSSL insists on a key share beside the pre-shared key unless it is told otherwise, and that
  /// gives forward secrecy. Neither end has or trusts a certificate, so nothing else can succeed.
  static SSL_CTX* create_settings() {
    start_openssl();
    Owned<SSL_CTX, SSL_CTX_free> made{SSL_CTX_new(TLS_method())};
    expect(made);
    SSL_CTX* settings = made.get();
    expect(SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION));
    expect(SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256"));
    // Short lists keep each flight within one packet on the narrowest link.
    expect(SSL_CTX_set1_groups_list(settings, "X25519"));
    expect(SSL_CTX_set1_sigalgs_list(settings, "ed25519"));
    SSL_CTX_clear_options(settings, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_options(settings, SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(settings, 0);
    SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_psk_use_session_callback(settings, offer_key);
    SSL_CTX_set_psk_find_session_callback(settings, find_key);
    return made.release();
  }

  /// They are never freed, since an engine's threads outlive its program's exit().
  static SSL_CTX* settings() {
    static SSL_CTX* const shared = create_settings();
    return shared;
  }
};

void prepare_tls() { TlsHandshake::Glue::settings(); }

void TlsHandshake::free(SSL* connection) { SSL_free(connection); }

TlsHandshake::TlsHandshake(Role role, std::shared_ptr<const ClusterKey> key)
    : key_(std::move(key)), connection_(SSL_new(Glue::settings())) {
  expect(connection_);
  SSL* connection = connection_.get();
  expect(SSL_set_app_data(connection, this));
  SSL_set0_rbio(connection, BIO_new(BIO_s_mem()));
  SSL_set0_wbio(connection, BIO_new(BIO_s_mem()));
  expect(SSL_get_rbio(connection) != nullptr && SSL_get_wbio(connection) != nullptr);
  if (role == Role::server) {
    SSL_set_accept_state(connection);
  } else {
    SSL_set_verify(connection, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(connection);
  }
}

std::optional<std::vector<std::uint8_t>> TlsHandshake::advance(wire::ByteView flight) {
  const StackWiper wiper;
  SSL* connection = connection_.get();
  ERR_clear_error();
  if (!flight.empty())
    expect(BIO_write(SSL_get_rbio(connection), flight.data(), static_cast<int>(flight.size())) > 0);
  const int result = SSL_do_handshake(connection);
  if (result != 1 && SSL_get_error(connection, result) != SSL_ERROR_WANT_READ) return {};
  std::vector<std::uint8_t> ours(BIO_ctrl_pending(SSL_get_wbio(connection)));
  BIO_read(SSL_get_wbio(connection), ours.data(), static_cast<int>(ours.size()));
  return ours;
}

std::unique_ptr<PacketKeys> TlsHandshake::export_keys() {
  const StackWiper wiper;
  SSL* connection = connection_.get();
  if (SSL_is_init_finished(connection) != 1 || SSL_session_reused(connection) != 1) return nullptr;
  auto keys = std::make_unique<PacketKeys>();
  static_assert(sizeof *keys == 56);
  expect(SSL_export_keying_material(connection, reinterpret_cast<std::uint8_t*>(keys.get()),
                                    sizeof *keys, exporter_label.data(), exporter_label.size(),
                                    nullptr, 0, 0) == 1);
  return keys;
}

}  // namespace spindrift::crypto
