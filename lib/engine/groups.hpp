#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "wire/address.hpp"
#include "wire/segment.hpp"

namespace spindrift::engine {

/// Which of a device's queue pairs listen to which multicast groups. The control thread has the
/// original, and each core a copy.
class Groups {
 public:
  std::size_t size() const { return groups_.size(); }

  std::span<const wire::Qpn> members(const wire::IpAddress& group) const {
    const auto found = groups_.find(group);
    if (found == groups_.end()) return {};
    return found->second;
  }

  void join(const wire::IpAddress& group, wire::Qpn member) {
    if (const auto found = groups_.find(group); found != groups_.end())
      return found->second.push_back(member);
    groups_.emplace(group, std::vector{member});
  }

  /// The queue pair need not be a member, so that a join that has failed halfway can be undone.
  void leave(const wire::IpAddress& group, wire::Qpn member) {
    const auto found = groups_.find(group);
    if (found == groups_.end()) return;
    std::erase(found->second, member);
    if (found->second.empty()) groups_.erase(found);
  }

 private:
  std::map<wire::IpAddress, std::vector<wire::Qpn>> groups_;
};

}  // namespace spindrift::engine
