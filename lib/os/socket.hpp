// Unix sockets that keep message boundaries and carry descriptors.
#pragma once

#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "os/descriptor.hpp"

namespace spindrift::os {

/// The directory's path may be longer than a socket address allows. The listener does not block.
Descriptor listen_in(const std::string& directory, const std::string& name);
Descriptor connect_in(const std::string& directory, const std::string& name);
/// Connects and hangs up. Returns why it could not, if so.
std::error_code try_connect_in(const std::string& directory, const std::string& name);
std::array<Descriptor, 2> socket_pair();

/// As sd_notify does. Does nothing without a service manager.
void tell_service_manager(std::string_view state);

/// Of the process that made the connection.
ucred credentials_of(const Descriptor& socket);
/// Whether its other end has closed, or does so within the time.
bool has_hung_up(int socket, std::chrono::milliseconds wait = {});

inline constexpr std::size_t max_descriptors = 4;

void send_message(const Descriptor& socket, std::span<const std::byte> message,
                  std::span<const int> descriptors = {});

struct Received {
  std::size_t size = 0;  // 0 once the peer has closed
  std::vector<Descriptor> descriptors;
};

/// Drops whatever does not fit.
Received receive_message(const Descriptor& socket, std::span<std::byte> into);

}  // namespace spindrift::os
