#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/limits.hpp"
#include "base/quota.hpp"
#include "wire/address.hpp"

namespace spindrift::engine {

class QueuePair;

/// Which of a device's queue pairs listen to which multicast groups.
class Groups {
 public:
  /// Each group takes a socket of the kernel's.
  explicit Groups(Quota& sockets) : sockets_(sockets) {}

  std::size_t size() const { return groups_.size(); }
  std::span<QueuePair* const> members(const wire::IpAddress& group) const {
    const auto found = groups_.find(group);
    if (found == groups_.end()) return {};
    return found->second;
  }

  std::optional<wire::IpAddress> any_of(const QueuePair& member) const {
    for (const auto& [group, all] : groups_) {
      if (std::ranges::count(all, &member) > 0) return group;
    }
    return {};
  }

  void join(const wire::IpAddress& group, QueuePair& member) {
    require(groups_.contains(group) || groups_.size() < limits::multicast_groups, ENOMEM);
    require(members(group).size() < limits::group_members, ENOMEM);
    if (const auto found = groups_.find(group); found != groups_.end())
      return found->second.push_back(&member);
    sockets_.pay_for(1, [&] { return groups_.emplace(group, std::vector{&member}); });
  }

  void leave(const wire::IpAddress& group, QueuePair& member) {
    std::erase(groups_.at(group), &member);
    if (members(group).empty()) sockets_.give_back(groups_.erase(group));
  }

 private:
  Quota::Claim sockets_;
  std::map<wire::IpAddress, std::vector<QueuePair*>> groups_;
};

}  // namespace spindrift::engine
