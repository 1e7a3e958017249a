// A stream of TLS 1.3 over TCP with AES-128-GCM, as the rival of an encrypted WRITE.
//
//   tls-stream                   takes one stream, and ends
//   tls-stream ADDRESS SECONDS   sends one, and prints its Gbit/s
#include <openssl/ssl.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr const char* port = "18517";
/// Each system call moves this much, as iperf3's do, and not one record of 16 KiB.
constexpr int block = 128 << 10;
constexpr unsigned key_size = 32;

void check(bool is_fine, const char* what) {
  if (is_fine) return;
  std::fprintf(stderr, "tls-stream: cannot %s\n", what);
  std::exit(EXIT_FAILURE);
}

/// Only the speed matters, so the key is all zeros.
unsigned give_key(SSL* /*connection*/, const char* /*name*/, unsigned char* key,
                  unsigned /*room*/) {
  std::fill_n(key, key_size, 0);
  return key_size;
}

unsigned offer_key(SSL* connection, const char* hint, char* name, unsigned name_room,
                   unsigned char* key, unsigned room) {
  std::snprintf(name, name_room, "benchmark");
  return give_key(connection, hint, key, room);
}

/// The process ends with its one connection, so nothing is freed.
SSL* connection_on(BIO* socket) {
  SSL_CTX* settings = SSL_CTX_new(TLS_method());
  SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_psk_server_callback(settings, give_key);
  SSL_CTX_set_psk_client_callback(settings, offer_key);
  SSL_CTX_set_read_ahead(settings, 1);
  SSL_CTX_set_default_read_buffer_len(settings, block);
  SSL* connection = SSL_new(settings);
  BIO* buffered = BIO_new(BIO_f_buffer());
  BIO_set_write_buffer_size(buffered, block);
  BIO_up_ref(socket);
  SSL_set_bio(connection, socket, BIO_push(buffered, socket));
  return connection;
}

void take_stream() {
  BIO* listener = BIO_new_accept((std::string{"0.0.0.0:"} + port).c_str());
  // The first call listens, and the second accepts.
  for (int call = 0; call < 2; ++call) check(BIO_do_accept(listener) == 1, "accept");
  SSL* connection = connection_on(BIO_pop(listener));
  check(SSL_accept(connection) == 1, "shake hands");
  std::vector<char> bytes(block);
  while (SSL_read(connection, bytes.data(), block) > 0) {
  }
  check(SSL_shutdown(connection) == 1, "close");
}

void send_stream(const std::string& address, double seconds) {
  using Clock = std::chrono::steady_clock;
  BIO* socket = BIO_new_connect((address + ':' + port).c_str());
  check(BIO_do_connect(socket) == 1, "connect");
  SSL* connection = connection_on(socket);
  check(SSL_connect(connection) == 1, "shake hands");
  const std::vector<char> bytes(block, 'x');
  const auto elapsed = [start = Clock::now()] {
    return std::chrono::duration<double>{Clock::now() - start}.count();
  };
  double bits = 0;
  while (elapsed() < seconds) {
    check(SSL_write(connection, bytes.data(), block) == block, "send");
    bits += 8.0 * block;
  }
  // The server's answer to this shows that it has read everything.
  SSL_shutdown(connection);
  char none = 0;
  check(SSL_get_error(connection, SSL_read(connection, &none, 1)) == SSL_ERROR_ZERO_RETURN,
        "close");
  std::printf("%.3f Gbit/s\n", bits / elapsed() / 1e9);
}

}  // namespace

int main(int argc, char** argv) {
  check(argc == 1 || argc == 3, "understand that; expected nothing, or ADDRESS SECONDS");
  argc == 1 ? take_stream() : send_stream(argv[1], std::strtod(argv[2], nullptr));
}
