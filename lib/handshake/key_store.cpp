#include "handshake/key_store.hpp"

#include <algorithm>
#include <cassert>

#include "base/allocation.hpp"
#include "base/bad_value.hpp"
#include "crypto/tls.hpp"

namespace spindrift::handshake {
namespace {

constexpr Duration reading_interval = 1s;

}  // namespace

std::string describe_keys(std::span<const wire::KeyId> ids) {
  std::string list;
  for (const wire::KeyId id : ids) list += (list.empty() ? "" : ", ") + to_string(id);
  return "now uses key " + to_string(ids.front()) + ", and accepts " + list;
}

KeyStore::KeyStore(const Context& context, std::function<void()> on_change)
    : Timer(context.timers),
      context_(context),
      on_change_(std::move(on_change)),
      source_(context.settings.read_keys) {
  if (!source_) return;
  keys_ = source_();
  crypto::require_aes_gcm();
  crypto::prepare_tls();
  wake_by(context.now + reading_interval);
}

void KeyStore::follow(ReadKeys source, crypto::Keyring keys) {
  assert(source_ && source);
  source_ = std::move(source);
  take(std::move(keys));
}

std::vector<wire::KeyId> KeyStore::ids() const { return crypto::ids_of(keys_); }

std::shared_ptr<const crypto::ClusterKey> KeyStore::find(wire::KeyId id) const {
  const auto found = std::ranges::find(keys_, id, &crypto::ClusterKey::id);
  return found != keys_.end() ? *found : nullptr;
}

void KeyStore::on_timer(Instant now) {
  wake_by(now + reading_interval);
  try_allocating(context_.allocation_failures, [this] {
    try {
      take(source_());
    } catch (const BadValue& mistake) {
      if (std::exchange(complaint_, mistake.what()) != complaint_)
        context_.host.notify("the keys stay as they were: " + complaint_);
    }
  });
}

void KeyStore::take(crypto::Keyring keys) {
  complaint_.clear();
  const std::vector<wire::KeyId> now_accepted = crypto::ids_of(keys);
  if (now_accepted == ids()) return;
  keys_ = std::move(keys);
  on_change_();
  context_.host.for_each_association([&](net::Association& each) { each.keep_only(now_accepted); });
  context_.host.notify(describe_keys(now_accepted));
}

}  // namespace spindrift::handshake
