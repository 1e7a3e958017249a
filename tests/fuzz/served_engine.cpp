#include "fuzz/served_engine.hpp"

#include <fcntl.h>

#include "host/process/address_space.hpp"
#include "os/alarm.hpp"
#include "property/draws.hpp"

namespace spindrift::fuzz {
namespace {

const wire::IpAddress own_address = wire::IpAddress::v4(0x7f000001);

}  // namespace

ServedEngine::ServedEngine()
    : network_(own_address, [](const wire::IpAddress& /*any*/) { return true; }),
      server_(runtime_,
              {.run_directory = directory_.path(),
               .lifetime = control::Lifetime::until_stopped,
               .founder = {},
               .stop = os::create_alarm(),
               .open_address_space = host::open_address_space,
               .reload = [](const abi::Reload& /*any*/) { return control::Reloaded{}; }}) {
  for (const auto& core : runtime_.engine().cores())
    core->random = Random{1};  // so that an input repeats
  runtime_.engine().control().context().random = Random{2};
  const std::array<net::DriverQueue*, 2> ports{this, this};
  device_ = &runtime_.engine().add_device(
      {.name = "served", .link_state = net::LinkState::emulated(own_address)}, network_, ports);
}

void ServedEngine::connect() {
  socket_ = os::connect_in(directory_.path(), abi::socket_name);
  files.push_back(os::create_shared_memory("rings", arena_size));
  around_serving([this] { server_.serve(Duration{}); });
}

void ServedEngine::hang_up() {
  socket_ = {};
  files.clear();
  around_serving([this] { server_.serve(Duration{}); });
}

ServedEngine::Answer ServedEngine::ask(abi::Operation operation, std::span<const std::byte> body,
                                       std::span<const int> descriptors) {
  if (os::has_hung_up(socket_.get())) return {EIO};
  const abi::RequestHeader header{.operation = operation};
  std::vector<std::byte> message(sizeof header + body.size());
  std::memcpy(message.data(), &header, sizeof header);
  std::ranges::copy(body, message.begin() + sizeof header);
  os::send_message(socket_, message, descriptors);
  // The second is for an engine that had no memory to read the request with.
  for (int turn = 0; turn < 2; ++turn) around_serving([this] { server_.serve(Duration{}); });
  message.resize(abi::max_message);
  os::Received received = os::receive_message(socket_, message);
  if (received.size == 0) return {EIO};
  std::ranges::move(received.descriptors, std::back_inserter(files));
  message.resize(received.size);
  return {abi::decode<abi::ReplyHeader>(message).error,
          {message.begin() + sizeof(abi::ReplyHeader), message.end()}};
}

ServedEngine::Answer ServedEngine::open_device() {
  static const char guard = 0;
  const abi::Open request{{"served"}, reinterpret_cast<std::uintptr_t>(&guard)};
  const os::Descriptor memory{::open("/proc/self/mem", O_RDWR | O_CLOEXEC)};
  return ask(abi::Operation::open, std::as_bytes(std::span{&request, 1}),
             std::array{files.front().get(), memory.get()});
}

void ServedEngine::check_that_nothing_is_left() {
  using property::expect;
  server_.serve(Duration{});
  expect(server_.clients().empty() && server_.cm_channel_count() == 0, "a client is left");
  device_->quotas().for_each(
      [](const char* name, const Quota& quota) { expect(quota.used() == 0, name); });
  for (const auto& slice : device_->slices())
    expect(slice->users() + slice->qp_count() == 0, "a queue pair is left");
  expect(device_->groups().size() == 0, "a group is left");
}

}  // namespace spindrift::fuzz
