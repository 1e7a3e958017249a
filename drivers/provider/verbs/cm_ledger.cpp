#include "provider/verbs/cm_ledger.hpp"

#include <algorithm>

#include "os/socket.hpp"

namespace spindrift::verbs {

const CmLedger::Channel* CmLedger::find(ChannelId channel) const {
  const auto found = channels_.find(channel);
  return found != channels_.end() ? &found->second : nullptr;
}

void CmLedger::drop_if_unused(ChannelId channel) {
  const Channel* kept = find(channel);
  if (kept != nullptr && kept->live.empty() && kept->removed.empty() && !kept->far_end)
    channels_.erase(channel);
}

void CmLedger::add(ChannelId channel, std::uint32_t handle, std::uint64_t cookie) {
  channels_[channel].live[handle] = cookie;
  if (cookie != 0) events_[cookie] = 0;
}

void CmLedger::move(ChannelId from, ChannelId to, std::uint32_t handle) {
  auto id = channels_[from].live.extract(handle);
  channels_[to].live.insert(std::move(id));
  drop_if_unused(from);
}

std::uint32_t CmLedger::remove(ChannelId channel, std::uint32_t handle) {
  Channel& ids = channels_[channel];
  const auto id = (ids.live.contains(handle) ? ids.live : ids.removed).extract(handle);
  drop_if_unused(channel);
  const auto events = events_.extract(id ? id.mapped() : 0);
  return events ? events.mapped() : 0;
}

void CmLedger::count_event(std::uint64_t cookie) {
  if (const auto found = events_.find(cookie); found != events_.end()) ++found->second;
}

std::optional<CmLedger::Removal> CmLedger::take_removal(ChannelId channel) {
  if (find(channel) == nullptr) return {};
  Channel& ids = channels_[channel];
  while (!ids.live.empty()) {
    const auto [handle, cookie] = *ids.live.begin();
    ids.removed.insert(ids.live.extract(handle));
    if (cookie == 0) continue;
    count_event(cookie);
    return Removal{handle, cookie};
  }
  return {};
}

bool CmLedger::owes_removals(ChannelId channel) const {
  const Channel* ids = find(channel);
  return ids != nullptr &&
         std::ranges::any_of(ids->live, [](const auto& id) { return id.second != 0; });
}

bool CmLedger::has_removed_ids(ChannelId channel) const {
  const Channel* ids = find(channel);
  return ids != nullptr && !ids->removed.empty();
}

void CmLedger::rename(ChannelId from, ChannelId to, os::Descriptor far_end) {
  Channel& renamed = channels_[to];
  if (auto old = channels_.extract(from)) {
    renamed.removed = std::move(old.mapped().removed);
    renamed.removed.merge(old.mapped().live);
  }
  renamed.far_end = std::move(far_end);
  drop_if_unused(to);
  // Nobody tells the provider when a channel is closed.
  std::erase_if(channels_, [](const auto& entry) {
    return entry.second.far_end && os::has_hung_up(entry.second.far_end.get());
  });
}

bool CmLedger::is_quiet(ChannelId channel) const {
  const Channel* kept = find(channel);
  return kept != nullptr && kept->far_end;
}

}  // namespace spindrift::verbs
