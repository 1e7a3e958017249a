#include <openssl/evp.h>

#include <set>

#include "base/bad_value.hpp"
#include "crypto/tls.hpp"
#include "net/replay_window.hpp"
#include "property/draws.hpp"
#include "sim/keys.hpp"
#include "support/catch.hpp"

namespace spindrift::crypto {
namespace {

using Bytes = std::vector<std::uint8_t>;
using Role = TlsHandshake::Role;

Bytes by_openssl(const PacketKey& secret, const Nonce& nonce, wire::ByteView associated,
                 const Bytes& plaintext) {
  start_openssl();
  const Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context{EVP_CIPHER_CTX_new()};
  Bytes sealed(plaintext.size() + sizeof(wire::Tag));
  int size = 0;
  EVP_EncryptInit(context.get(), EVP_aes_128_gcm(), secret.key.data(), nonce.data());
  EVP_EncryptUpdate(context.get(), nullptr, &size, associated.data(),
                    static_cast<int>(associated.size()));
  EVP_EncryptUpdate(context.get(), sealed.data(), &size, plaintext.data(),
                    static_cast<int>(plaintext.size()));
  EVP_EncryptFinal(context.get(), sealed.data(), &size);
  EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, sizeof(wire::Tag),
                      &sealed[plaintext.size()]);
  return sealed;
}

TEST_CASE("the cipher is AES-128-GCM at every length", "[crypto]") {
  Random random{1};
  PacketKey secret{};
  wire::AssociatedData associated{};
  for (const std::span<std::uint8_t> bytes :
       {std::span<std::uint8_t>{secret.key}, {secret.iv}, {associated}})
    std::ranges::copy(property::random_bytes(random, bytes.size()), bytes.begin());
  const auto cipher = create_aes_gcm(secret);
  for (std::size_t size = wire::bth_size; size < 65000; size += size < 1600 ? 1 : 997) {
    const std::uint32_t number = random.next32();
    Nonce nonce = secret.iv;
    for (int byte = 0; byte < 4; ++byte)
      nonce[11 - byte] ^= static_cast<std::uint8_t>(number >> 8 * byte);
    const Bytes plaintext = property::random_bytes(random, size);
    Bytes sealed(size + sizeof(wire::Tag));
    cipher->encrypt(number, associated, plaintext, sealed.data());
    REQUIRE(sealed == by_openssl(secret, nonce, associated, plaintext));
    Bytes again = sealed;
    REQUIRE(!cipher->decrypt(number + 1, associated, std::span{again}.first(size),
                             wire::tag_of(sealed)));
    REQUIRE(
        cipher->decrypt(number, associated, std::span{sealed}.first(size), wire::tag_of(sealed)));
    REQUIRE(std::ranges::equal(std::span{sealed}.first(size), plaintext));
  }
}

TEST_CASE("TLS gives both ends the same new keys, and only under one pre-shared key", "[crypto]") {
  const Keyring keys = parse_keys(sim::key_line(1) + sim::key_line(2));
  std::set<decltype(PacketKey::key)> seen;
  for (int round = 0; round < 3; ++round) {
    TlsHandshake client{Role::client, keys[0]};
    TlsHandshake server{Role::server, keys[0]};
    const Bytes hello = client.advance({}).value();
    CHECK(!TlsHandshake{Role::server, keys[1]}.advance(hello));
    const Bytes finished = client.advance(server.advance(hello).value()).value();
    CHECK(!server.export_keys());
    CHECK(server.advance(finished) == Bytes{});
    const auto ours = client.export_keys();
    const auto theirs = server.export_keys();
    CHECK(ours->initiators.key == theirs->initiators.key);
    CHECK(ours->responders.iv == theirs->responders.iv);
    seen.insert({ours->initiators.key, ours->responders.key});
  }
  CHECK(seen.size() == 6);
}

TEST_CASE("a key file may be saved or pasted in any usual way", "[crypto]") {
  std::string first = sim::key_line(0xab);
  std::string second = sim::key_line(2);
  const auto ids = ids_of(parse_keys(first + second));
  first.pop_back();
  second.pop_back();
  const std::string capitals = first.substr(0, 16) + "ABAB" + first.substr(20);
  for (const char* form :
       {"{0}\r\n{1}\r\n", "{0}\r{1}", "{0} \t\n  {1} ", "{2}\n{1}",
        "\xef\xbb\xbf{0}\xc2\xa0\n\n\xef\xbb\xbf{1}", "# in use\n{0} # new\n\n{1}\n\n"}) {
    const std::string text = fmt::format(fmt::runtime(form), first, second, capitals);
    CAPTURE(text);
    CHECK(ids_of(parse_keys(text)) == ids);
  }
}

TEST_CASE("a damaged key file is refused with its reason, and never quoted", "[crypto]") {
  const std::string line = sim::key_line(0xab);
  const auto complaint = [](const std::string& text) -> std::string {
    try {
      parse_keys(text);
    } catch (const BadValue& mistake) {
      CHECK(std::string_view{mistake.what()}.find("abab") == std::string_view::npos);
      return mistake.what();
    }
    return "none";
  };
  std::string many;
  for (int count = 0; count < 17; ++count) many += line;
  for (const auto& [text, reason] : std::initializer_list<std::pair<std::string, const char*>>{
           {"", "it has no key"},
           {"# only this\n", "it has no key"},
           {line + line.substr(0, 60), "line 2 is too short: its key has 44 of 72 digits"},
           {line.substr(0, 88) + "00", "line 1 is too long"},
           {"\r\n" + line.substr(16), "line 2 does not begin with spindrift-key-1:"},
           {line.substr(0, 40) + " " + line.substr(40), "line 1 is damaged"},
           {std::string{"\xff\xfes\0p\0", 6}, "it is UTF-16"},
           {many, "it has too many keys"}}) {
    CHECK(complaint(text).starts_with(reason));
  }
  for (std::size_t digit = 16; digit + 1 < line.size(); ++digit) {
    std::string mistyped = line;
    mistyped[digit] = mistyped[digit] == '7' ? '8' : '7';
    CHECK(complaint(mistyped).starts_with("line 1 is damaged"));
  }
}

TEST_CASE("the replay window takes each number once, however deep the reordering", "[crypto]") {
  constexpr std::uint32_t span = net::ReplayWindow::span;
  Random random{1};
  const auto window = std::make_unique<net::ReplayWindow>();
  std::set<std::uint32_t> taken;
  std::uint32_t highest = 0;
  for (int step = 0; step < 200'000; ++step) {
    const std::uint32_t reach = random.chance(0.001) ? 3 * span : 70;
    const std::uint32_t edge = random.chance(0.2) ? span - 35 : 0;
    const std::uint32_t number = random.chance(0.3)
                                     ? highest + random.below(reach)
                                     : highest - std::min(highest, edge + random.below(reach));
    const bool is_fresh = !taken.contains(number) && number + span > highest;
    if (window->is_fresh(number) != is_fresh) FAIL(number << " behind " << highest);
    if (!is_fresh) continue;
    window->accept(number);
    taken.insert(number);
    highest = std::max(highest, number);
  }
  CHECK(highest > 20 * span);
}

}  // namespace
}  // namespace spindrift::crypto
