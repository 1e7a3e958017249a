// An application that has opened a device: its session, and the kernel objects behind it.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <vector>

#include "base/rcu.hpp"
#include "control/event_stream.hpp"
#include "engine/session.hpp"
#include "monitor/failure_log.hpp"
#include "os/mapping.hpp"

namespace spindrift::control {

class Client final : engine::EventSink {
 public:
  struct Opening {
    engine::Device& device;
    monitor::FailureLog& failures;
    ucred peer;
    std::uint64_t guard;
    os::Descriptor first_arena;
    os::Descriptor memory;
    os::Descriptor maps;
    std::uint64_t arena_address;
  };

  /// A program on a card's host has no kernel objects here.
  struct HostsOpening {
    engine::Device& device;
    monitor::FailureLog& failures;
    engine::HostInterface& host;
    std::uint64_t doorbell;
    // Only the host's word vouches for these three.
    pid_t process;
    uid_t user;
    std::string command;
    engine::EventSink& events;
  };

  using OpenAddressSpace = std::unique_ptr<memory::AddressSpace> (*)(Opening&);

  Client(const EventStream::OnBacklog& on_backlog, OpenAddressSpace open_space, Opening opening);
  explicit Client(HostsOpening opening);

  /// If so, its process and its user are not this machine's.
  bool is_hosts() const { return hosts_events_ != nullptr; }
  pid_t process() const { return process_; }
  uid_t user() const { return user_; }
  const std::string& command() const { return command_; }
  engine::Session& session() { return session_; }
  const engine::Session& session() const { return session_; }

  // These are only for a local program.
  const os::Descriptor& async_events() const { return async_events_->application_end(); }
  void add_arena(const os::Descriptor& file);
  abi::Handle create_channel();
  const os::Descriptor& channel_events(abi::Handle channel) const;
  void destroy_channel(abi::Handle channel);
  void flush_events();

 private:
  void on_completion_event(abi::Handle channel, std::uint64_t cookie) override;
  void on_async_event(ibv_event_type type, std::uint64_t cookie) override;
  abi::Destroyed recall(abi::Handle channel, std::uint64_t cookie) override;
  void on_failure(const engine::QueuePairStatus& failed,
                  const transport::FailedRequest& request) noexcept override;
  std::span<std::byte> map_arena(const os::Descriptor& file);

  pid_t process_;
  uid_t user_;
  std::string command_;
  monitor::FailureLog& failures_;
  engine::EventSink* hosts_events_ = nullptr;
  const EventStream::OnBacklog* on_backlog_ = nullptr;
  std::unique_ptr<EventStream> async_events_;
  Quota::Claim socket_quota_;
  Quota::Claim mapping_quota_;
  RcuIndex<EventStream> channels_;  // by their handles
  abi::Handle last_channel_ = 0;
  std::vector<os::Mapping> arenas_;
  engine::Session session_;
};

abi::Open::Reply describe_to_opener(const engine::Device& device);

}  // namespace spindrift::control
