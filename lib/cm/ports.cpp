#include "cm/ports.hpp"

#include <algorithm>

#include "base/refusal.hpp"

namespace spindrift::cm {
namespace {

constexpr std::uint32_t first_ephemeral = 32768;
constexpr std::uint32_t ephemeral_count = 28232;

}  // namespace

bool Binding::covers(const wire::IpAddress& ip) const {
  if (!address.is_any()) return address.ip == ip;
  return address.ip.is_v4() ? ip.is_v4() : !(is_v6_only && ip.is_v4());
}

void Ports::add(Binding& binding, Random& random) {
  if (binding.address.port == 0) {
    Binding candidate = binding;
    const std::uint32_t start = random.below(ephemeral_count);
    for (std::uint32_t tried = 0; binding.address.port == 0; ++tried) {
      require(tried < ephemeral_count, EADDRNOTAVAIL);
      candidate.address.port =
          static_cast<std::uint16_t>(first_ephemeral + (start + tried) % ephemeral_count);
      if (!bindings_.contains(candidate.service())) binding = candidate;
    }
  }
  check(binding);
  bindings_.emplace(binding.service(), &binding);
}

void Ports::remove(const Binding& binding) {
  for (auto [at, end] = bindings_.equal_range(binding.service()); at != end; ++at) {
    if (at->second != &binding) continue;
    bindings_.erase(at);
    return;
  }
}

void Ports::check(const Binding& binding) const {
  const auto shares = [](const Binding& each) { return each.reuses_address && !each.is_listening; };
  for (auto [at, end] = bindings_.equal_range(binding.service()); at != end; ++at) {
    const Binding& other = *at->second;
    if (other.owner == binding.owner || (shares(binding) && shares(other))) continue;
    require(!other.covers(binding.address.ip) && !binding.covers(other.address.ip), EADDRINUSE);
  }
}

std::size_t Ports::listener_count() const {
  return std::ranges::count_if(bindings_,
                               [](const auto& entry) { return entry.second->is_listening; });
}

Identifier* Ports::listener_for(std::uint64_t service, const wire::IpAddress& address) const {
  for (auto [at, end] = bindings_.equal_range(service); at != end; ++at) {
    if (at->second->is_listening && at->second->covers(address)) return at->second->owner;
  }
  return nullptr;
}

}  // namespace spindrift::cm
