#include "crypto/key_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cstring>

#include "base/bad_value.hpp"
#include "base/quantity.hpp"
#include "crypto/openssl.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::crypto {
namespace {

constexpr std::string_view prefix = "spindrift-key-1:";
constexpr std::size_t max_keys = 16;
constexpr std::size_t max_file = 16 << 10;
constexpr const char* from_keygen = "a line as `spindrift keygen` wrote it";

/// A line spells this in hexadecimal: the key, and then its id, which shows up any damage.
struct Spelt : Secret {
  ClusterKey::Bytes secret{};
  std::array<std::uint8_t, sizeof(wire::KeyId)> id{};
};
constexpr std::size_t digits = 2 * (sizeof Spelt::secret + sizeof Spelt::id);

struct FileText : Secret {
  std::array<char, max_file + 1> bytes{};
};

void decode(std::string_view hex, std::span<std::uint8_t> into) {
  for (std::size_t at = 0; at < into.size(); ++at) {
    into[at] = static_cast<std::uint8_t>(OPENSSL_hexchar2int(hex[2 * at]) << 4 |
                                         OPENSSL_hexchar2int(hex[2 * at + 1]));
  }
}

std::shared_ptr<const ClusterKey> parse_key(std::string_view line, std::size_t number) {
  const auto refuse = [number](const std::string& problem) {
    throw BadValue{fmt::format("line {} {}", number, problem), from_keygen};
  };
  if (!line.starts_with(prefix)) refuse(fmt::format("does not begin with {}", prefix));
  const std::string_view hex = line.substr(prefix.size());
  if (!std::ranges::all_of(hex, [](unsigned char each) { return std::isxdigit(each) != 0; }))
    refuse("is damaged: its key has more than hexadecimal digits");
  if (hex.size() != digits) {
    refuse(fmt::format("is too {}: its key has {} of {} digits",
                       hex.size() < digits ? "short" : "long", hex.size(), digits));
  }
  const auto spelt = std::make_unique<Spelt>();
  decode(hex, spelt->secret);
  decode(hex.substr(2 * sizeof spelt->secret), spelt->id);
  // std::make_shared would pass over the class's own `new`.
  auto key = std::make_unique<const ClusterKey>(spelt->secret);
  if (key->id() != wire::KeyId{wire::Reader{spelt->id.data()}.u32()})
    refuse("is damaged: its key does not match the check digits at its end");
  return key;
}

std::size_t read_private_file(const std::filesystem::path& path, FileText& text) {
  const auto unreadable = [] {
    return BadValue{fmt::format("cannot read it ({})", std::strerror(errno)),
                    "a file from `spindrift keygen`"};
  };
  const os::Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) throw unreadable();
  if (!S_ISREG(status.st_mode))
    throw BadValue{"it is not a regular file", "one that can be read again, for new keys"};
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw BadValue{
        fmt::format("others may read or change it (mode {:04o})", status.st_mode & 07777),
        "it for its owner alone: chmod 600"};
  }
  const auto size = ::read(file.get(), text.bytes.data(), text.bytes.size());
  if (size < 0) throw unreadable();
  return size;
}

}  // namespace

Keyring parse_keys(std::string_view text) {
  const StackWiper wiper;
  if (text.size() > max_file || text.find('\0') != std::string_view::npos)
    throw BadValue{"it is UTF-16, or not text, or too long", "up to 16 KiB in UTF-8"};
  Keyring keys;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view whole = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(whole.size());
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
    // Editors and web pages add byte order marks and no-break spaces, as well as the usual blanks.
    const std::string_view line =
        trimmed(whole.substr(0, whole.find('#')), {" ", "\t", "\u00a0", "\ufeff"});
    if (line.empty()) continue;
    if (keys.size() == max_keys)
      throw BadValue{"it has too many keys", fmt::format("at most {}", max_keys)};
    keys.push_back(parse_key(line, number));
  }
  if (keys.empty()) throw BadValue{"it has no key", from_keygen};
  return keys;
}

Keyring read_key_file(const std::filesystem::path& path) {
  const auto text = std::make_unique<FileText>();
  try {
    return parse_keys({text->bytes.data(), read_private_file(path, *text)});
  } catch (BadValue& mistake) {
    mistake.say_where(path.string());
    throw;
  }
}

void require_no_key_in(std::string_view name) {
  if (name.find(prefix) != std::string_view::npos)
    throw BadValue{"this is a key, which others could see here",
                   "the name of a file that holds it"};
}

wire::KeyId write_new_key_file(const std::filesystem::path& path) {
  start_openssl();
  const StackWiper wiper;
  const auto spelt = std::make_unique<Spelt>();
  if (RAND_priv_bytes(spelt->secret.data(), sizeof spelt->secret) != 1)
    fail(EIO, "no random numbers");
  const wire::KeyId id = std::make_unique<ClusterKey>(spelt->secret)->id();
  const auto text = std::make_unique<FileText>();
  const char* end = fmt::format_to(text->bytes.data(), "{}{:02x}{}\n", prefix,
                                   fmt::join(spelt->secret, ""), to_string(id));
  const os::Descriptor file{
      os::check(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR),
                path.c_str())};
  try {
    os::write_all(file.get(), {text->bytes.data(), end});
    os::check(::fsync(file.get()), path.c_str());
  } catch (...) {
    ::unlink(path.c_str());
    throw;
  }
  return id;
}

}  // namespace spindrift::crypto
