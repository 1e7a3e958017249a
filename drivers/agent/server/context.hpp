// What the agent keeps for a program that has opened the device.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "abi/mailbox.hpp"
#include "base/refusal.hpp"
#include "control/event_stream.hpp"

namespace spindrift::agent {

/// What the programs under one lease have done.
struct Account {
  abi::ReadUsage::Reply usage{};
  abi::Payload payload{};

  void add(const abi::mailbox::Tally& tally) {
    usage = std::max(usage, tally.usage);
    payload += tally.payload;
  }
};

/// A file that names an XRC domain. It is kept open so that its inode is not given to another.
struct XrcdName {
  std::uint64_t number;  // The card knows it by this.
  os::Descriptor file;
};

class Context : NonMovable {
 public:
  explicit Context(const control::EventStream::OnBacklog& on_backlog)
      : on_backlog_(on_backlog), async_events_(sizeof(ib_uverbs_async_event_desc), on_backlog) {}
  ~Context() {
    for (const auto& account : accounts) account->add(tally);
  }

  const os::Descriptor& async_events() const { return async_events_.application_end(); }
  const os::Descriptor& channel_events(abi::Handle channel) const {
    return channels_.at(channel).application_end();
  }

  abi::Handle create_channel() {
    require(channels_.size() < max_channels, ENOMEM);
    do {
      ++last_channel_;
    } while (last_channel_ == 0 || last_channel_ == abi::no_handle ||
             channels_.contains(last_channel_));
    channels_.try_emplace(last_channel_, sizeof(ib_uverbs_comp_event_desc), on_backlog_);
    return last_channel_;
  }
  void destroy_channel(abi::Handle channel) { require(channels_.erase(channel) > 0, ENOENT); }

  void on_event(const abi::mailbox::Event& event) {
    using Type = abi::mailbox::Event::Type;
    const auto channel = channels_.find(event.channel);
    control::EventStream* completions = channel != channels_.end() ? &channel->second : nullptr;
    if (event.type == Type::asynchronous) {
      async_events_.push({event.cookie, event.verbs_type, 0});
    } else if (event.type == Type::completion) {
      if (completions != nullptr) completions->push({event.cookie, 0, 0});
    } else {
      if (completions != nullptr) recalled_.completion_events += completions->recall(event.cookie);
      recalled_.async_events += async_events_.recall(event.cookie);
    }
  }

  /// The card counts the events that it has raised, and the program acknowledges those it has read.
  abi::Destroyed without_recalled(const abi::Destroyed& raised) {
    const abi::Destroyed unread = std::exchange(recalled_, {});
    return {raised.completion_events - unread.completion_events,
            raised.async_events - unread.async_events};
  }

  void flush_events() {
    async_events_.flush();
    for (auto& [handle, stream] : channels_) stream.flush();
  }

  bool is_open = false;       // The card has agreed, and the program has its window.
  abi::mailbox::Tally tally;  // It is the latest that the card has given.
  std::vector<std::shared_ptr<Account>> accounts;
  std::map<abi::Handle, std::shared_ptr<XrcdName>> xrcds;

 private:
  static constexpr std::size_t max_channels = 4096;

  const control::EventStream::OnBacklog& on_backlog_;
  control::EventStream async_events_;
  std::map<abi::Handle, control::EventStream> channels_;
  abi::Handle last_channel_ = 0;
  abi::Destroyed recalled_;
};

}  // namespace spindrift::agent
