#include "net/association.hpp"

#include <algorithm>

#include "base/allocation.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::net {
namespace {

constexpr Duration request_interval = 100ms;
constexpr Duration max_wait = 5s;
constexpr Duration max_keep = 1s;
constexpr Duration idle_limit = 60s;

// These bound the packets of one association, and then of all.
constexpr std::size_t max_awaiting_keys = 512;
constexpr std::size_t max_all_awaiting_keys = 768;
constexpr std::size_t max_kept = 64;
constexpr std::size_t max_all_kept = 256;

/// A peer that has not answered in this time may be dead, and must not take the room of others.
constexpr Duration usual_handshake = 200ms;
constexpr std::size_t max_awaiting_the_silent = 16;

}  // namespace

Association::Association(Context& context, Owner& owner, const ChannelKey& key)
    : Timer(context.timers), context_(context), owner_(owner), key_(key), last_sent_(context.now) {
  wake_by(context.now + idle_limit);
}

Association::~Association() {
  for (const Slot& slot : slots_) {
    if (slot.epoch) context_.slots.erase(slot.epoch->names().own);
  }
  context_.waiting -= waiting_.size();
  context_.kept -= kept_.size();
}

AssociationStatus Association::status() const {
  return {key_, sending_ != nullptr ? std::optional{sending_->epoch->names().key} : std::nullopt,
          context_.now - last_heard_};
}

// ---- Sending

wire::Packet Association::seal(const wire::Packet& packet, std::uint16_t source_port) {
  last_sent_ = context_.now;
  if (sending_ == nullptr) return {};
  KeyEpoch& epoch = *sending_->epoch;
  wire::Packet sealed = epoch.seal(context_.pool, packet, source_port);
  if (!sealed) ++context_.counters.tx_dropped;
  if (context_.now >= renew_at_ || epoch.has_sent(context_.lifetime)) [[unlikely]] {
    if (epoch.has_sent(context_.lifetime, KeyLifetime::grace)) sending_ = nullptr;
    ask();
  }
  return sealed;
}

void Association::send(const Encapsulation& route, wire::Packet packet, std::uint16_t source_port) {
  if (sending_ == nullptr) return wait({route, std::move(packet), source_port});
  wire::Packet sealed = seal(packet, source_port);
  if (!sealed) return;
  if (!wire::is_channel_opcode(packet.data()[0]))
    keep({route, std::move(packet), source_port, wire::tag_of(sealed.bytes())});
  route.send_sealed(std::move(sealed), source_port);
}

void Association::wait(Outgoing outgoing) {
  const Instant now = last_sent_ = context_.now;
  if (waiting_.empty()) waiting_since_ = now;
  const Instant expected_by = waiting_since_ + usual_handshake;
  if (waiting_.size() < (now < expected_by ? max_awaiting_keys : max_awaiting_the_silent) &&
      context_.waiting < max_all_awaiting_keys &&
      make_room(waiting_, 1, context_.allocation_failures)) {
    waiting_.push_back(std::move(outgoing));
    if (++context_.waiting >= max_awaiting_keys / 2)
      context_.backed_up_until = std::max(context_.backed_up_until, expected_by);
    wake_by(now + request_interval);
  } else {
    ++context_.counters.tx_no_keys;
  }
  ask();
}

void Association::keep(Outgoing outgoing) {
  if (!kept_.empty() && (kept_.size() == max_kept || context_.kept == max_all_kept)) forget_kept(1);
  if (context_.kept == max_all_kept || !make_room(kept_, 1, context_.allocation_failures)) return;
  kept_.push_back(std::move(outgoing));
  ++context_.kept;
  wake_by(context_.now + max_keep);
}

void Association::forget_kept(std::size_t count) {
  context_.kept -= count;
  for (; count > 0; --count) kept_.pop_front();
}

void Association::on_heard(Slot& slot) {
  last_heard_ = context_.now;
  forget_kept(kept_.size());
  confirm(slot);
}

// ---- Epochs

void Association::ask() {
  if (context_.now < next_request_) return;
  next_request_ = context_.now + request_interval;
  context_.host.ask_for_keys(key_);
}

void Association::renew() {
  renew_at_ = {};
  ask();
}

bool Association::install(std::unique_ptr<KeyEpoch>& epoch, bool is_confirmed) {
  if (context_.slots.find(epoch->names().own) != nullptr) return false;
  context_.slots.reserve(context_.slots.size() + 1);
  if (&slots_[oldest_slot_ % slots_.size()] == sending_) ++oldest_slot_;
  Slot& slot = slots_[oldest_slot_++ % slots_.size()];
  drop(slot);
  slot = {this, std::move(epoch)};
  context_.slots.insert(slot.epoch->names().own, slot);
  last_heard_ = context_.now;
  if (is_confirmed) confirm(slot);
  return true;
}

void Association::confirm(Slot& slot) {
  if (std::exchange(slot.is_confirmed, true)) return;
  sending_ = &slot;
  renew_at_ = context_.now + context_.lifetime.time;
  next_request_ = {};
  if (waiting_.empty()) return;
  context_.backed_up_until = {};
  context_.waiting -= waiting_.size();
  for (RingDeque<Outgoing> ready = std::exchange(waiting_, {}); !ready.empty();) {
    Outgoing next = ready.pop_front();
    send(*next.route, std::move(next.packet), next.source_port);
  }
}

void Association::drop(Slot& slot) {
  if (!slot.epoch) return;
  if (sending_ == &slot) sending_ = nullptr;
  context_.slots.erase(slot.epoch->names().own);
  context_.host.discard(std::move(slot.epoch));
}

void Association::on_forgotten(wire::KeyEpochId peers, const wire::Tag& tag) {
  if (sending_ == nullptr || sending_->epoch->names().peers != peers) return;
  // Only a tag of ours proves that the notice is no old one. Without that the keys stay in use.
  std::size_t first = 0;
  while (first < kept_.size() && kept_[first].tag != tag) ++first;
  if (first == kept_.size()) return renew();
  drop(*sending_);
  forget_kept(first);
  for (; !kept_.empty(); --context_.kept) wait(kept_.pop_front());
}

void Association::keep_only(std::span<const wire::KeyId> keys) {
  const bool was_sending = sending_ != nullptr;
  for (Slot& slot : slots_) {
    if (slot.epoch && std::ranges::count(keys, slot.epoch->names().key) == 0) drop(slot);
  }
  if (was_sending && status().sends_under != keys.front()) renew();
}

void Association::on_timer(Instant now) {
  if (now - last_sent_ >= max_keep) forget_kept(kept_.size());
  if (now - waiting_since_ >= max_wait) {
    context_.counters.tx_no_keys += waiting_.size();
    context_.waiting -= std::exchange(waiting_, {}).size();
  }
  if (!waiting_.empty()) {
    ask();
    return wake_by(now + request_interval);
  }
  if (!kept_.empty()) return wake_by(last_sent_ + max_keep);
  if (const Instant expiry = std::max(last_sent_, last_heard_) + idle_limit; now < expiry)
    return wake_by(expiry);
  if (context_.host.has_channel(key_)) return wake_by(now + idle_limit);
  for (Slot& slot : slots_) drop(slot);
  owner_.on_expired(ChannelKey{key_});
}

}  // namespace spindrift::net
