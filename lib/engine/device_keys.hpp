// Joins a device's key exchange, which is the control thread's, to the slices that use its keys.
#pragma once

#include "engine/control_plane.hpp"
#include "handshake/exchange.hpp"

namespace spindrift::engine {

class Device;

class DeviceKeys final : handshake::Host {
 public:
  /// Throws if the device's keys cannot be read.
  explicit DeviceKeys(Device& device);

  /// Only its counters are for other threads.
  const handshake::Exchange& exchange() const { return exchange_; }

  /// The device must have had a key, since its packets' sizes depend on that.
  void follow(handshake::ReadKeys source, crypto::Keyring keys) {
    exchange_.follow(std::move(source), std::move(keys));
  }
  /// Call it once the device's slices have gone.
  void withdraw_posts();

  // Cores call these, which post to the exchange. What finds no room is lost, and is repeated.

  void ask_for_keys(CoreIndex core, const net::ChannelKey& key);
  bool on_handshake(const wire::AddressPair& ends, wire::ByteView body);
  void on_unknown_epoch(const wire::AddressPair& ends, wire::KeyEpochId id, const wire::Tag& tag);
  void on_unsealed(const wire::AddressPair& ends);
  void discard(std::unique_ptr<net::KeyEpoch> epoch);

 private:
  bool post(ControlPlane::Budget& budget, auto&& task);

  std::uint8_t cores() const override;
  void call(CoreIndex core, FunctionRef message) override;
  net::Associations& associations(CoreIndex core) override;
  void send(const wire::AddressPair& ends, std::uint8_t traffic_class,
            wire::ByteView body) override;
  void notify(const std::string& text) override;

  Device& device_;
  handshake::Exchange exchange_;
  /// Anyone can send what comes from the wire, so that has a budget apart from our own requests.
  ControlPlane::Budget from_wire_{1024};
  ControlPlane::Budget from_cores_{4096};
};

}  // namespace spindrift::engine
