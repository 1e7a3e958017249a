#pragma once

#include "control/server.hpp"
#include "os/mapping.hpp"
#include "os/scratch_directory.hpp"
#include "sim/heap_pool.hpp"

namespace spindrift::fuzz {

/// An engine's real control socket, and one client of it, on one thread. No frame goes anywhere.
class ServedEngine final : net::DriverQueue {
 public:
  struct Answer {
    int error = 0;
    std::vector<std::byte> body{};
  };

  static constexpr std::size_t arena_size = 1 << 20;

  ServedEngine();

  void connect();
  void hang_up();
  /// Gives EIO if the engine hangs up.
  Answer ask(abi::Operation operation, std::span<const std::byte> body,
             std::span<const int> descriptors = {});
  Answer open_device();
  /// Throws std::logic_error if anything outlasts the client.
  void check_that_nothing_is_left();

  /// Is given the engine's part of each request, to call.
  std::function<void(const std::function<void()>&)> around_serving = [](const auto& serve) {
    serve();
  };
  /// Its own memory file, and then those that the engine has sent.
  std::vector<os::Descriptor> files;

 private:
  wire::PacketPool& pool() override { return pool_; }
  std::size_t receive(std::span<wire::Packet> /*frames*/) override { return 0; }
  std::size_t transmit(std::span<const wire::Packet> frames) override { return frames.size(); }

  sim::HeapPool pool_;
  net::EmulatedResolver network_;
  runtime::CoreRuntime runtime_{2};
  os::ScratchDirectory directory_;
  control::Server server_;
  engine::Device* device_ = nullptr;
  os::Descriptor socket_;
};

}  // namespace spindrift::fuzz
