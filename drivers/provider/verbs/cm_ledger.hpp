// What the provider remembers of rdma_cm's ids, so that it can speak for an engine that has gone.
//
// Such an engine's channels are at their end, and so readable. Each id then gets DEVICE_REMOVAL,
// once. After the last of them the application's descriptor is given a socket on which nothing
// comes, and when it makes a new id there, one from the new engine.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>

#include "os/descriptor.hpp"

namespace spindrift::verbs {

class CmLedger {
 public:
  /// The inode of a channel's socket.
  using ChannelId = std::uint64_t;

  struct Removal {
    std::uint32_t handle;
    std::uint64_t cookie;
  };

  /// An id that a request has brought has no cookie, and gets no event, until it is accepted.
  void add(ChannelId channel, std::uint32_t handle, std::uint64_t cookie);
  void move(ChannelId from, ChannelId to, std::uint32_t handle);
  /// Returns how many events it has been given.
  std::uint32_t remove(ChannelId channel, std::uint32_t handle);
  void count_event(std::uint64_t cookie);

  // Of a channel whose engine has gone.
  /// The next id to be told, which counts as told.
  std::optional<Removal> take_removal(ChannelId channel);
  bool owes_removals(ChannelId channel) const;
  bool has_removed_ids(ChannelId channel) const;
  /// The channel has another socket. If no engine has the other end of that, the ledger keeps it.
  void rename(ChannelId from, ChannelId to, os::Descriptor far_end);
  bool is_quiet(ChannelId channel) const;

 private:
  using Ids = std::map<std::uint32_t, std::uint64_t>;  // cookies by handle

  struct Channel {
    Ids live;
    Ids removed;
    os::Descriptor far_end;
  };

  const Channel* find(ChannelId channel) const;
  void drop_if_unused(ChannelId channel);

  std::unordered_map<ChannelId, Channel> channels_;
  std::unordered_map<std::uint64_t, std::uint32_t> events_;  // by cookie
};

}  // namespace spindrift::verbs
