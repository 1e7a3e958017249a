#include "handshake/troubles.hpp"

#include <algorithm>
#include <array>

namespace spindrift::handshake {
namespace {

constexpr std::size_t max_troubles = 256;
constexpr Duration memory = 60s;

struct Words {
  const char* name;
  const char* trouble = nullptr;
  const char* remedy = nullptr;
};

const Words& words_for(Protection protection) {
  static constexpr auto all = std::to_array<Words>({
      {"none"},
      {"protected"},
      {"handshake"},
      {"wrong-key", "has another key",
       "give both hosts the same key file; each must accept the other's first key"},
      {"peer-has-no-key", "has no key, and this device accepts nothing without one",
       "give it this host's key file, with --key or key_file"},
      {"peer-needs-key", "needs a key, and this device has none",
       "give this host its key file, with --key or key_file"},
  });
  return all.at(static_cast<std::size_t>(protection));
}

}  // namespace

const char* name_of(Protection protection) { return words_for(protection).name; }
const char* trouble_of(Protection protection) { return words_for(protection).trouble; }
const char* remedy_for(Protection protection) { return words_for(protection).remedy; }

void Troubles::note(const wire::AddressPair& ends, Protection cause) {
  const Instant now = context_.now;
  const auto known = by_ends_.find(ends);
  const bool is_news =
      known == by_ends_.end() || known->second.cause != cause || known->second.until < now;
  if (known == by_ends_.end() && by_ends_.size() == max_troubles) {
    by_ends_.erase(
        std::ranges::min_element(by_ends_, {}, [](const auto& each) { return each.second.until; }));
  }
  by_ends_.insert_or_assign(ends, Trouble{cause, now + memory});
  if (is_news && lines_.admits(now))
    context_.host.notify(ends.peer.to_string() + ' ' + trouble_of(cause) + "; " +
                         remedy_for(cause));
}

std::optional<Duration> Troubles::time_since(const wire::AddressPair& ends) const {
  const auto found = by_ends_.find(ends);
  if (found == by_ends_.end() || context_.now >= found->second.until) return {};
  return context_.now - (found->second.until - memory);
}

std::map<wire::AddressPair, Protection> Troubles::recent() const {
  std::map<wire::AddressPair, Protection> causes;
  for (const auto& [ends, trouble] : by_ends_) {
    if (context_.now < trouble.until) causes.emplace(ends, trouble.cause);
  }
  return causes;
}

}  // namespace spindrift::handshake
