// An exchange of greetings opens a channel and gives it its epoch.
#pragma once

#include <cstdint>
#include <optional>

#include "base/random.hpp"
#include "base/units.hpp"
#include "wire/greeting.hpp"

namespace spindrift::spray {

class Negotiation {
 public:
  /// `self` holds what every greeting of ours says. The first hello is due at once.
  Negotiation(const wire::Greeting& self, Random& random);

  static bool is_compatible(const wire::Greeting& greeting);

  bool is_agreed() const { return peer_.has_value(); }
  /// Both nonces go into it, so a packet fits only the very pair of lives that it was sent in.
  wire::Epoch epoch() const { return wire::Epoch{self_.nonce + peer().nonce}; }
  const wire::Greeting& peer() const { return *peer_; }

  /// Returns whether a new epoch has begun.
  bool on_greeting(const wire::Greeting& greeting);
  void set_frame_limit(std::uint16_t limit) { self_.frame_limit = limit; }
  /// Forgets the peer and starts greeting again.
  void restart();
  /// The peer has shown that it speaks the protocol, so a long back-off is out of place.
  void hurry(Instant now);

  Instant deadline() const { return is_agreed() ? never : hello_at_; }
  /// Returns the greeting that is due, if any.
  std::optional<wire::Greeting> poll(Instant now);

 private:
  Random* random_;
  wire::Greeting self_;
  std::optional<wire::Greeting> peer_;
  Instant hello_at_{};
  Duration backoff_{};
  bool owes_welcome_ = false;
};

}  // namespace spindrift::spray
