#include "engine/device_keys.hpp"

#include "engine/device.hpp"

namespace spindrift::engine {

DeviceKeys::DeviceKeys(Device& device)
    : device_(device),
      exchange_({device.config().keys, *this, device.control().context().now,
                 device.control().context().timers, device.control().context().random,
                 device.control().context().allocation_failures}) {}

bool DeviceKeys::post(ControlPlane::Budget& budget, auto&& task) {
  std::uint64_t& failures = device_.control().context().allocation_failures;
  return device_.control().post(budget, [&failures, task] { try_allocating(failures, task); });
}

void DeviceKeys::withdraw_posts() {
  device_.control().withdraw(from_wire_);
  device_.control().withdraw(from_cores_);
}

void DeviceKeys::ask_for_keys(CoreIndex core, const net::ChannelKey& key) {
  post(from_cores_, [this, core, key] { exchange_.begin(core, key); });
}

bool DeviceKeys::on_handshake(const wire::AddressPair& ends, wire::ByteView body) {
  bool is_posted = false;
  try_allocating([&] {
    is_posted = post(from_wire_, [this, ends, copy = std::vector(body.begin(), body.end())] {
      exchange_.on_packet(ends, copy);
    });
  });
  return is_posted;
}

void DeviceKeys::on_unknown_epoch(const wire::AddressPair& ends, wire::KeyEpochId id,
                                  const wire::Tag& tag) {
  post(from_wire_, [this, ends, id, tag] { exchange_.on_unknown_epoch(ends, id, tag); });
}

void DeviceKeys::on_unsealed(const wire::AddressPair& ends) {
  post(from_wire_, [this, ends] { exchange_.on_unsealed(ends); });
}

void DeviceKeys::discard(std::unique_ptr<net::KeyEpoch> epoch) {
  try_allocating([&] {
    // The task empties the holder, so it does not matter which thread lets go of that last.
    auto holder = std::make_shared<std::unique_ptr<net::KeyEpoch>>(std::move(epoch));
    post(from_cores_, [holder] { *holder = nullptr; });
  });
}

std::uint8_t DeviceKeys::cores() const {
  return static_cast<std::uint8_t>(device_.slices().size());
}

void DeviceKeys::call(CoreIndex core, FunctionRef message) {
  device_.control().call(core, message);
}

net::Associations& DeviceKeys::associations(CoreIndex core) {
  return *device_.slices()[core]->associations();
}

void DeviceKeys::send(const wire::AddressPair& ends, std::uint8_t traffic_class,
                      wire::ByteView body) {
  // Each try takes another path, in case the last was dead. Any of the peer's cores will do.
  const std::uint16_t port =
      device_.config().paths.any_port(0, device_.control().context().random.next());
  call(0, [&] { device_.slices().front()->send_handshake(ends, traffic_class, port, body); });
}

void DeviceKeys::notify(const std::string& text) {
  device_.config().notify(device_.config().name + ": " + text);
}

}  // namespace spindrift::engine
