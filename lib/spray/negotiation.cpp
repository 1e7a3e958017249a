#include "spray/negotiation.hpp"

#include <algorithm>

namespace spindrift::spray {
namespace {

constexpr Duration first_backoff = 500us;
/// A peer that is not Spindrift never answers, and hears one MAD this often.
constexpr Duration max_backoff = 8s;

}  // namespace

Negotiation::Negotiation(const wire::Greeting& self, Random& random)
    : random_(&random), self_(self) {
  restart();
}

bool Negotiation::is_compatible(const wire::Greeting& greeting) {
  return greeting.oldest_version <= wire::channel_version &&
         wire::channel_version <= greeting.newest_version &&
         greeting.core_bits == wire::core_bits && greeting.source_core < wire::max_cores;
}

void Negotiation::restart() {
  self_.nonce = static_cast<std::uint32_t>(random_->secret());
  peer_.reset();
  hello_at_ = {};
  backoff_ = first_backoff;
  owes_welcome_ = false;
}

bool Negotiation::on_greeting(const wire::Greeting& greeting) {
  const bool is_hello = greeting.kind == wire::Greeting::Kind::hello;
  if (!is_hello && (peer_ || greeting.echoed_nonce != self_.nonce)) return false;
  const bool is_repeat = peer_ && peer_->nonce == greeting.nonce;
  if (peer_ && !is_repeat) restart();
  peer_ = greeting;
  owes_welcome_ = is_hello;
  return !is_repeat;
}

void Negotiation::hurry(Instant now) {
  backoff_ = first_backoff;
  hello_at_ = std::min(hello_at_, now + first_backoff);
}

std::optional<wire::Greeting> Negotiation::poll(Instant now) {
  wire::Greeting greeting = self_;
  if (peer_) {
    if (!std::exchange(owes_welcome_, false)) return {};
    greeting.kind = wire::Greeting::Kind::welcome;
    greeting.echoed_nonce = peer_->nonce;
    return greeting;
  }
  if (now < hello_at_) return {};
  hello_at_ = now + backoff_;
  backoff_ = std::min(2 * backoff_, max_backoff);
  return greeting;
}

}  // namespace spindrift::spray
