#pragma once

#include <span>
#include <string>
#include <vector>

#include "abi/encoding.hpp"
#include "abi/requests.hpp"
#include "os/descriptor.hpp"

namespace spindrift::client {

/// The client's end of the control socket. One call at a time.
class Connection {
 public:
  explicit Connection(const std::string& run_directory);
  explicit Connection(os::Descriptor socket) : socket_(std::move(socket)) {}

  /// Throws std::system_error with the engine's errno, or with EIO if the engine is gone. That
  /// is a Mistake if the engine has given a reason.
  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> descriptors = {}) {
    return abi::decode<typename Request::Reply>(exchange(
        abi::encode(abi::RequestHeader{.operation = Request::operation}, request), descriptors));
  }

  /// A descriptor that came with the last reply.
  os::Descriptor take_descriptor(std::size_t index);
  const os::Descriptor& socket() const { return socket_; }

 private:
  std::span<const std::byte> exchange(std::span<const std::byte> request,
                                      std::span<const int> descriptors);

  os::Descriptor socket_;
  std::array<std::byte, abi::max_message> reply_{};
  std::vector<os::Descriptor> received_;
};

}  // namespace spindrift::client
