#pragma once

#include <map>

#include "base/event_limit.hpp"
#include "handshake/context.hpp"

namespace spindrift::handshake {

enum class Protection : std::uint8_t {
  none,       // This device has no key, and the peer has shown none.
  sealed,     // Both ends have the keys.
  handshake,  // The peer has not answered.
  wrong_key,  // One end does not accept the key that the other uses.
  peer_has_no_key,
  peer_needs_key,
};

/// Returns the word that `stat` shows.
const char* name_of(Protection protection);
/// Returns what is wrong, as a sentence about the peer without its subject. It is null if nothing
/// is.
const char* trouble_of(Protection protection);
/// Returns what the operator should do about that.
const char* remedy_for(Protection protection);

/// These are the peers whose keys have lately not matched ours. Nothing that says so can be
/// authentic, so it is only ever shown, and a stranger can fill no more than this small table.
class Troubles {
 public:
  explicit Troubles(const Context& context) : context_(context) {}

  void note(const wire::AddressPair& ends, Protection cause);
  void clear(const wire::AddressPair& ends) { by_ends_.erase(ends); }
  /// Gives nothing unless that peer has had a trouble lately.
  std::optional<Duration> time_since(const wire::AddressPair& ends) const;
  std::map<wire::AddressPair, Protection> recent() const;

 private:
  struct Trouble {
    Protection cause;
    Instant until;
  };

  const Context& context_;
  std::map<wire::AddressPair, Trouble> by_ends_;
  EventLimit lines_{16, 10s};
};

}  // namespace spindrift::handshake
