// An identifier is an rdma_cm_id: addresses and a port, in front of one connection or of a
// listener.
//
// Each call carries out the librdmacm function of its name, or throws std::system_error.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "cm/connection.hpp"
#include "cm/events.hpp"
#include "cm/neighbour_wait.hpp"
#include "cm/ports.hpp"
#include "cm/queue_pair_attributes.hpp"

namespace spindrift::cm {

class Manager;

inline constexpr const char* no_device_yet =
    "the id has no device yet; bind it to a device's address, or resolve an address first";

class Identifier final : public ListHook<EventQueue>,
                         private Connection::Observer,
                         private NeighbourWait::Observer {
 public:
  struct Options {
    std::uint8_t traffic_class = 0;
    std::optional<std::uint8_t> ack_timeout{};
  };

  /// The cookie is the application's name for the identifier.
  Identifier(Manager& manager, EventQueue& events, PortSpace space, ibv_qp_type type,
             std::uint64_t cookie);
  ~Identifier() override;

  Handle handle() const { return handle_; }
  std::uint64_t cookie() const { return cookie_; }
  EventQueue& events() const { return *events_; }
  std::uint32_t events_read() const { return events_read_; }
  bool is_datagram() const { return type_ == IBV_QPT_UD; }
  const Adapter* adapter() const { return path_.adapter; }
  const Connection::Path& path() const { return path_; }
  bool has_route() const { return state_ >= State::routed; }
  std::optional<SocketAddress> source() const;
  const std::optional<SocketAddress>& destination() const { return destination_; }

  Options& options() { return options_; }
  void set_reuse_address(bool reuses);
  void set_v6_only(bool only);

  void bind(const SocketAddress& given);
  void listen(std::uint32_t backlog);
  void resolve_address(const std::optional<SocketAddress>& source, const SocketAddress& destination,
                       Duration timeout);
  void resolve_route();
  void connect(const Parameters& parameters);
  void accept(const Parameters& parameters, std::uint64_t cookie);
  /// Answers a connection response with an RTU.
  void establish() { connection().confirm(); }
  void reject(std::uint16_t reason, std::span<const std::uint8_t> private_data);
  void notify_established() { connection().assume_ready(); }
  void disconnect();
  Change attributes_for(ibv_qp_state state) const;

 private:
  friend class Manager;

  enum class State : std::uint8_t {
    idle,
    bound,
    listening,
    resolving,
    resolved,
    routed,
    unannounced,  // A listener has made it for a request that the application has yet to read.
    connecting,
  };

  void on_news(Connection::News news, const wire::CmMessage& cause) override;
  void on_time_wait_over(bool was_established) override;
  void on_neighbour(const Connection::Path& path, bool has_answered) override;

  /// Throws EINVAL, with the reason, unless the identifier is in that state.
  void require_state(State due, const char* remedy) const;

  /// Returns the REJ reason for which this listener turns a request down, if any (12.6.7.2).
  std::optional<std::uint16_t> objection_to(const wire::CmMessage& request,
                                            const Adapter& adapter) const;
  void adopt(Connection& connection, const wire::IpHeader& addresses, Identifier& listener);
  Connection& connection() const;
  wire::CmMessage describe(wire::CmKind kind, const Parameters& parameters) const;
  void report(Event event);

  Manager& manager_;
  EventQueue* events_;
  Handle handle_ = 0;
  std::uint64_t cookie_;
  ibv_qp_type type_;
  State state_ = State::idle;
  Options options_;
  Binding binding_;
  bool holds_port_ = false;
  std::optional<SocketAddress> destination_;
  Connection::Path path_;
  std::unique_ptr<NeighbourWait> wait_;
  Connection* connection_ = nullptr;
  std::uint32_t backlog_ = 0;  // There is room for so many more unread requests.
  std::uint32_t events_read_ = 0;
  std::set<Handle> memberships_;
};

}  // namespace spindrift::cm
