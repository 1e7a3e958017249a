#include "node/key_change.hpp"

#include <utility>

namespace spindrift::node {

KeyChange::KeyChange(engine::Device& device, const KeyFile& file)
    : device_(device), source_(reader_of(file)), keys_(source_ ? source_() : crypto::Keyring{}) {}

std::optional<std::string> KeyChange::commit(std::vector<wire::KeyId>& reported) {
  if (!source_) return {};
  const std::vector<wire::KeyId> ids = crypto::ids_of(keys_);
  const bool is_old_news =
      std::exchange(reported, ids) == ids && device_.keys().exchange().key_ids() == ids;
  device_.keys().follow(std::move(source_), std::move(keys_));
  if (is_old_news) return {};
  return device_.config().name + " " + handshake::describe_keys(ids);
}

}  // namespace spindrift::node
