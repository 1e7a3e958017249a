#include "client/connection.hpp"

#include "base/mistake.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::client {
namespace {

/// Returns false if the other end has closed.
bool survives(auto&& action) {
  try {
    action();
    return true;
  } catch (const std::system_error& error) {
    if (error.code().value() != EPIPE && error.code().value() != ECONNRESET) throw;
    return false;
  }
}

}  // namespace

Connection::Connection(const std::string& run_directory)
    : socket_(os::connect_in(run_directory, abi::socket_name)) {}

std::span<const std::byte> Connection::exchange(std::span<const std::byte> request,
                                                std::span<const int> descriptors) {
  os::Received received;
  const auto receive = [&] { received = os::receive_message(socket_, reply_); };
  // An engine that turns a connection away says why before it closes.
  if (!survives([&] { os::send_message(socket_, request, descriptors); }) || !survives(receive))
    survives(receive);
  if (received.size < sizeof(abi::ReplyHeader)) fail_because(EIO, "the engine has gone");
  received_ = std::move(received.descriptors);
  const std::span<const std::byte> reply{reply_.data(), received.size};
  const int error = abi::decode<abi::ReplyHeader>(reply).error;
  const auto body = reply.subspan(sizeof(abi::ReplyHeader));
  if (error == 0) return body;
  if (error == EPROTONOSUPPORT) fail_because(error, "the engine is of another release; restart it");
  if (body.empty()) fail(error, "the engine refused");
  fail_because(error, std::string_view{reinterpret_cast<const char*>(body.data()), body.size()});
}

os::Descriptor Connection::take_descriptor(std::size_t index) {
  // The kernel drops descriptors that a process has no room for.
  if (index >= received_.size()) fail(EMFILE, "a descriptor from the engine");
  return std::move(received_[index]);
}

}  // namespace spindrift::client
