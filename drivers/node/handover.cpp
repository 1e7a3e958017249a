#include "node/handover.hpp"

#include <fmt/format.h>

#include <thread>
#include <tuple>

#include "netlink/sockets.hpp"
#include "os/error.hpp"

namespace spindrift::node {
namespace {

class Patience {
 public:
  /// Waits a moment, unless the time has run out.
  bool allows_another_try() const {
    if (std::chrono::steady_clock::now() > end_) return false;
    std::this_thread::sleep_for(20ms);
    return true;
  }

 private:
  std::chrono::steady_clock::time_point end_ = std::chrono::steady_clock::now() + 3s;
};

/// Gives none if `attach` fails.
os::Descriptor interface_socket(const std::string& interface,
                                int (*attach)(int, const sockaddr*, socklen_t)) {
  const sockaddr_un name = netlink::abstract_name(handover_socket_name, interface);
  os::Descriptor socket{
      os::check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")};
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) return {};
  return socket;
}

void stop_when_asked(control::Server& server, const os::Descriptor& socket) {
  server.watch(socket, [&server](const os::Descriptor& listener) {
    const os::Descriptor asker{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (asker && os::is_operator(os::credentials_of(asker).uid)) server.stop();
  });
}

}  // namespace

void offer_directory(control::Server& server, const std::filesystem::path& directory) {
  stop_when_asked(server, os::listen_in(directory, handover_socket_name));
}

void offer_interfaces(control::Server& server, const Config& config) {
  for (const DeviceSettings& settings : config.devices) {
    if (settings.driver == Driver::dpdk) continue;
    const os::Descriptor socket = interface_socket(settings.interface, ::bind);
    if (socket && ::listen(socket.get(), SOMAXCONN) == 0) stop_when_asked(server, socket);
  }
}

bool is_offered(const std::filesystem::path& directory) {
  std::error_code ignored;
  return std::filesystem::is_socket(directory / handover_socket_name, ignored);
}

RunDirectory take_directory(const std::filesystem::path& directory) {
  const Patience patience;
  do {
    if (auto claimed = RunDirectory::claim(directory, RunDirectory::Access::everyone))
      return std::move(*claimed);
    // This fails if its holder is of another kind, or is not listening yet.
    std::ignore = os::try_connect_in(directory, handover_socket_name);
  } while (patience.allows_another_try());
  throw std::runtime_error(fmt::format("another engine serves {}; stop it, or set {}",
                                       directory.string(), abi::run_directory_variable));
}

os::Descriptor take_interface(const std::string& interface) {
  for (const Patience patience;; interface_socket(interface, ::connect)) {
    try {
      return netlink::claim_interface(interface);
    } catch (const std::system_error& error) {
      if (error.code().value() != EBUSY || !patience.allows_another_try()) throw;
    }
  }
}

}  // namespace spindrift::node
