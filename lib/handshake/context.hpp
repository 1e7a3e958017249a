// What the control thread's part of a device's encryption is given.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "base/function_ref.hpp"
#include "base/random.hpp"
#include "base/timer.hpp"
#include "crypto/aes_gcm.hpp"
#include "crypto/cluster_key.hpp"
#include "net/associations.hpp"

namespace spindrift::handshake {

/// Returns the keys as they are now, or throws BadValue.
using ReadKeys = std::function<crypto::Keyring()>;

struct Settings {
  ReadKeys read_keys{};  // This is only the first source. A device without one has no key.
  net::KeyLifetime lifetime{};
  std::function<std::unique_ptr<net::Cipher>(const crypto::PacketKey&)> create_cipher =
      crypto::create_aes_gcm;
};

class Host : public Interface {
 public:
  virtual std::uint8_t cores() const = 0;
  /// Runs the message on that core. Only there may associations() be used.
  virtual void call(wire::CoreIndex core, FunctionRef message) = 0;
  virtual net::Associations& associations(wire::CoreIndex core) = 0;
  /// `body` runs from the BTH through the MAC.
  virtual void send(const wire::AddressPair& ends, std::uint8_t traffic_class,
                    wire::ByteView body) = 0;
  /// Tells the operator.
  virtual void notify(const std::string& text) = 0;

  /// Visits each association of each core, in short messages.
  void for_each_association(auto&& visit) {
    constexpr std::size_t slice = 128;
    for (wire::CoreIndex core = 0; core < cores(); ++core) {
      std::optional<net::ChannelKey> next;
      do {
        call(core, [&] { next = associations(core).visit_some(next, slice, visit); });
      } while (next);
    }
  }
};

/// Any thread may read these.
struct Counters {
  std::atomic<std::uint64_t> completed = 0;
  std::atomic<std::uint64_t> timeouts = 0;
  std::atomic<std::uint64_t> rejected = 0;

  void for_each(auto&& visit) const {
    visit("handshakes", completed.load());
    visit("handshake_timeouts", timeouts.load());
    visit("handshake_rejects", rejected.load());
  }
};

struct Context {
  const Settings& settings;
  Host& host;
  const Instant& now;
  TimerQueue& timers;
  Random& random;
  std::uint64_t& allocation_failures;
};

}  // namespace spindrift::handshake
