#include "handshake/key_store.hpp"

#include <algorithm>

#include "base/allocation.hpp"
#include "base/bad_value.hpp"
#include "crypto/tls.hpp"

namespace spindrift::handshake {
namespace {

constexpr Duration reading_interval = 1s;

}  // namespace

KeyStore::KeyStore(const Context& context) : Timer(context.timers), context_(context) {
  if (!context.settings.read_keys) return;
  keys_ = context.settings.read_keys();
  crypto::require_aes_gcm();
  crypto::prepare_tls();
  wake_by(context.now + reading_interval);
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
      read_again();
    } catch (const BadValue& mistake) {
      if (std::exchange(complaint_, mistake.what()) != complaint_)
        context_.host.notify("the keys stay as they were: " + complaint_);
    }
  });
}

void KeyStore::read_again() {
  crypto::Keyring keys = context_.settings.read_keys();
  complaint_.clear();
  const std::vector<wire::KeyId> now_accepted = crypto::ids_of(keys);
  if (now_accepted == ids()) return;
  keys_ = std::move(keys);
  context_.host.for_each_association([&](net::Association& each) { each.keep_only(now_accepted); });
  std::string list;
  for (const wire::KeyId id : now_accepted) list += (list.empty() ? "" : ", ") + to_string(id);
  context_.host.notify("now uses key " + to_string(now_accepted.front()) + ", and accepts " + list);
}

}  // namespace spindrift::handshake
