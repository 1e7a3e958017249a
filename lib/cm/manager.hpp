// One connection manager serves all of an engine's devices. It owns the identifiers and the
// connections, and finds the one that a message is for.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/handle_table.hpp"
#include "cm/early_requests.hpp"
#include "cm/identifier.hpp"

namespace spindrift::cm {

class Manager final : Connection::Keeper {
 public:
  /// A membership is an identifier's place in a multicast group. Queue pairs attach themselves.
  struct Membership {
    Identifier* member;
    std::uint64_t cookie;
    std::uint32_t events_read = 0;
  };

  explicit Manager(const Context& context) : context_(context) {}

  void add_adapter(Adapter& adapter) { adapters_.push_back(&adapter); }
  /// Without memory, the message counts as lost.
  void on_message(Adapter& adapter, const wire::AddressPair& ends, const wire::CmMessage& message);
  /// A neighbour has answered, for which identifiers may be waiting.
  void on_some_neighbour();

  const Counters& counters() const { return context_.counters; }
  std::size_t identifier_count() const { return identifiers_.size(); }
  std::size_t listener_count() const { return ports_.listener_count(); }
  std::size_t connection_count() const { return connections_.size(); }
  std::size_t early_request_count() const { return early_.size(); }

  // Applications call the following, which throw std::system_error.
  Identifier& create(EventQueue& events, PortSpace space, ibv_qp_type type, std::uint64_t cookie);
  /// Looks only among the identifiers of one queue.
  Identifier& find(const EventQueue& events, Handle handle) const;
  /// Also destroys its unread events, and the connection requests among them.
  void destroy(Identifier& identifier);
  static void migrate(Identifier& identifier, EventQueue& to);
  /// Call it before a queue is destroyed.
  void destroy_all(EventQueue& events);

  Handle join(Identifier& member, const wire::IpAddress& group, std::uint64_t cookie);
  /// Returns how many of its events were read.
  std::uint32_t leave(EventQueue& events, Handle membership);

  struct Delivery {
    Event event;
    std::uint64_t cookie = 0;
  };
  /// Throws EAGAIN if there is none.
  Delivery read_event(EventQueue& events);

  // Identifiers use the following.
  struct Way {
    Connection::Path path;
    wire::IpAddress destination;
  };
  Context& context() { return context_; }
  Ports& ports() { return ports_; }
  void add_wait(NeighbourWait& wait) { waits_.push_back(wait); }
  /// Gives a new listener the requests that came just before it.
  void on_listen();
  SocketAddress without_alias(SocketAddress address) const;
  /// Returns some of the devices' addresses, as text.
  std::string list_addresses() const;
  /// Returns the near half of a path, if the address is ours.
  std::optional<Connection::Path> path_from(const SocketAddress& address) const;
  /// Makes sure that some adapter is ours, if it can. One that has the peer's address is chosen
  /// last.
  void claim_any(const std::optional<SocketAddress>& peer = {});
  /// The way starts from the given path's adapter and address if it has them, or else from the
  /// best.
  std::optional<Way> find_way(const Connection::Path& from, const SocketAddress& to) const;
  Connection& open(const Connection::Path& path, Connection::Role role,
                   const wire::CmMessage& request);

 private:
  /// A passive connection is also known by what its peer calls it.
  using RemoteName = std::tuple<const Adapter*, wire::AddressPair, std::uint32_t>;

  void destroy(Connection& connection) override;
  Connection* addressee(const Adapter& adapter, const wire::AddressPair& ends,
                        const wire::CmMessage& message) const;
  void dispatch(Adapter& adapter, const wire::AddressPair& ends, const wire::CmMessage& message);
  void on_request(const Connection::Path& path, const wire::CmMessage& request);
  /// Returns false, having done nothing, if nobody listens for the request.
  bool give_to_listener(const Connection::Path& path, const wire::CmMessage& request);
  void admit(Identifier& listener, const Connection::Path& path, const wire::CmMessage& request,
             const wire::IpHeader& addresses);

  Context context_;
  std::vector<Adapter*> adapters_;
  Ports ports_;
  EarlyRequests early_{context_};
  IntrusiveList<NeighbourWait, NeighbourWait> waits_;
  std::unordered_map<std::uint32_t, std::unique_ptr<Connection>> connections_;
  std::map<RemoteName, Connection*> passive_;
  /// An application may still have handles of an engine that has gone, which must name nothing.
  Handle first_handle_ = Random{context_.random}.next32() / 2;
  HandleTable<Identifier> identifiers_{1U << 20, first_handle_};
  HandleTable<Membership> memberships_{1U << 16, first_handle_};
};

}  // namespace spindrift::cm
