// Applications' rdma_cm event channels.
//
// The events wait here, and the application has a socket that holds one byte while there are any.
// The engine keeps no copy of that socket, so it sees when the last one is closed. Each command
// brings a copy, which also shows the right to use the channel.
#pragma once

#include <map>
#include <span>

#include "abi/requests.hpp"
#include "base/quota.hpp"
#include "cm/manager.hpp"
#include "control/identity.hpp"
#include "os/poller.hpp"

namespace spindrift::control {

class CmChannels : NonMovable {
 public:
  CmChannels(cm::Manager& manager, Quota& sockets) : manager_(manager), sockets_(sockets) {}

  /// The descriptor is readable when reap() has work.
  const os::Descriptor& closures() const { return poller_.descriptor(); }
  std::size_t size() const { return channels_.size(); }

  /// Returns the application's socket.
  os::Descriptor open(const Identity& opener);
  abi::CmCommand::Reply execute(const abi::CmCommand& command,
                                std::span<const os::Descriptor> sockets);
  /// Destroys the channels that have been closed, with their identifiers.
  void reap();
  /// Destroys the channels of those whom it names.
  void close_if(auto&& is_barred) {
    std::erase_if(channels_, [&](const auto& entry) { return is_barred(entry.second.opener()); });
  }

 private:
  class Channel final : public cm::EventQueue {
   public:
    Channel(CmChannels& owner, Identity opener, os::Descriptor our_end, std::uint64_t inode)
        : manager_(owner.manager_),
          opener_(std::move(opener)),
          claim_(owner.sockets_, 1),
          our_end_(owner.poller_, std::move(our_end), inode) {}
    ~Channel() override { manager_.destroy_all(*this); }

    const Identity& opener() const { return opener_; }
    /// Takes the byte back if the last event has gone.
    void update(const os::Descriptor& application_end);

   private:
    void on_push() override;

    cm::Manager& manager_;
    Identity opener_;
    Quota::Claim claim_;
    os::Poller::Watch our_end_;
    bool is_readable_ = false;
  };

  Channel& find(const os::Descriptor& application_end);

  cm::Manager& manager_;
  Quota& sockets_;
  os::Poller poller_;
  std::uint64_t socket_device_ = 0;
  std::map<std::uint64_t, Channel> channels_;  // by the inode of the application's socket
};

}  // namespace spindrift::control
