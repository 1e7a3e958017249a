#include "provider/verbs/cm.hpp"

#include <algorithm>
#include <cstring>

#include "abi/cm_abi.hpp"
#include "os/error.hpp"
#include "os/replacement.hpp"
#include "os/socket.hpp"
#include "provider/verbs/cm_explanations.hpp"
#include "provider/verbs/errors.hpp"
#include "provider/verbs/private_abi.hpp"
#include "provider/verbs/process.hpp"

namespace spindrift::verbs {
namespace {

// As librdmacm's rdma_cm_event_type.
constexpr std::uint32_t connect_request_event = 4;
constexpr std::uint32_t device_removal_event = 11;

using Reply = abi::CmCommand::Reply;

/// The process must be locked for all that follows.
template <class Request>
typename Request::Reply call_engine(Process& process, const Request& request,
                                    std::span<const int> descriptors = {}) {
  if (process.cm) {
    try {
      return process.cm->call(request, descriptors);
    } catch (const std::system_error& error) {
      if (error.code().value() != EIO) throw;
      process.cm.reset();  // it led to an engine that has ended, and there may be a new one
    }
  }
  process.cm.emplace(process.connect());
  process.may_have_lost_devices = true;
  return process.cm->call(request, descriptors);
}

os::Descriptor open_channel(Process& process) {
  call_engine(process, abi::OpenCmChannel{});
  return process.cm->take_descriptor(0);
}

/// librdmacm never closes a device, so a program that starts over has only its old contexts.
void reopen_lost_devices(Process& process) {
  if (!std::exchange(process.may_have_lost_devices, false)) return;
  for (const auto& [command_fd, context] : process.contexts) {
    if (errno_of([&] { reopen_if_lost(context); }) != 0) process.may_have_lost_devices = true;
  }
}

std::byte* body_of(abi::CmCommand& command) { return &command.bytes[sizeof(rdma_ucm_cmd_hdr)]; }

template <class Body>
Body read_body(const abi::CmCommand& command) {
  return abi::decode<Body>(std::span{command.bytes}.subspan(sizeof(rdma_ucm_cmd_hdr)));
}

/// The engine cannot follow a pointer.
void inline_option(abi::CmCommand& command) {
  auto option = read_body<rdma_ucm_set_option>(command);
  const auto* value = reinterpret_cast<const void*>(option.optval);
  option.optval = 0;
  if (option.optlen > 0 && option.optlen <= sizeof option.optval) {
    if (value == nullptr) fail(EFAULT, "no value");
    std::memcpy(&option.optval, value, option.optlen);
  }
  std::memcpy(body_of(command), &option, sizeof option);
}

/// It is the first field of every command that has one, but for this.
void* response_of(const abi::CmCommand& command, std::uint32_t number) {
  return reinterpret_cast<void*>(number == RDMA_USER_CM_CMD_CREATE_ID
                                     ? read_body<rdma_ucm_create_id>(command).response
                                     : read_body<std::uint64_t>(command));
}

template <class Response>
Reply as_reply(const Response& response) {
  return abi::decode<Reply>(std::as_bytes(std::span{&response, 1}));
}

/// One command on one channel.
class Execution {
 public:
  Execution(Process& process, int channel, int descriptor, const abi::CmCommand& command)
      : process_(process),
        ledger_(process.cm_ledger),
        channel_(channel),
        descriptor_(descriptor),
        id_(os::id_of(channel).second),
        command_(command),
        number_(abi::decode<rdma_ucm_cmd_hdr>(command.bytes).cmd) {}

  Reply run() {
    if (ledger_.is_quiet(id_) || os::has_hung_up(channel_)) return without_engine();
    try {
      return with_engine();
    } catch (const std::system_error& error) {
      const int code = error.code().value();
      if (code == EADDRNOTAVAIL && number_ == RDMA_USER_CM_CMD_BIND_IP &&
          is_search_for_devices(read_body<rdma_ucm_bind_ip>(command_))) {
        fail(code, "no device has that address");  // That is no mistake.
      }
      if (code == ENOENT && is_to_end() && ledger_.has_removed_ids(id_)) return end_locally();
      // The engine's descriptors do not all close at once.
      const bool may_have_ended = !process_.cm || code == EIO || code == EBADF;
      if (!may_have_ended || !os::has_hung_up(channel_, std::chrono::seconds{1})) throw;
    }
    return without_engine();
  }

 private:
  bool is_to_end() const {
    return number_ == RDMA_USER_CM_CMD_DESTROY_ID || number_ == RDMA_USER_CM_CMD_LEAVE_MCAST;
  }

  Reply with_engine() {
    const auto migration = read_body<rdma_ucm_migrate_id>(command_);
    const std::array channels{channel_, static_cast<int>(migration.fd)};
    const bool migrates = number_ == RDMA_USER_CM_CMD_MIGRATE_ID;
    const Reply reply =
        call_engine(process_, command_, std::span{channels}.first(migrates ? 2 : 1));
    if (number_ == RDMA_USER_CM_CMD_CONNECT || number_ == RDMA_USER_CM_CMD_ACCEPT)
      process_.has_connected = true;
    if (migrates) {
      ledger_.move(os::id_of(channels[1]).second, id_, migration.id);
    } else if (number_ == RDMA_USER_CM_CMD_CREATE_ID) {
      ledger_.add(id_, abi::decode<rdma_ucm_create_id_resp>(reply).id,
                  read_body<rdma_ucm_create_id>(command_).uid);
      reopen_lost_devices(process_);
    } else if (number_ == RDMA_USER_CM_CMD_ACCEPT) {
      const auto accept = read_body<rdma_ucm_accept>(command_);
      if (accept.conn_param.valid != 0) ledger_.add(id_, accept.id, accept.uid);
    } else if (number_ == RDMA_USER_CM_CMD_DESTROY_ID) {
      ledger_.remove(id_, read_body<rdma_ucm_destroy_id>(command_).id);
    } else if (number_ == RDMA_USER_CM_CMD_GET_EVENT) {
      const auto event = abi::decode<rdma_ucm_event_resp>(reply);
      ledger_.count_event(event.uid);
      if (event.event == connect_request_event) ledger_.add(id_, event.id, 0);
      // The event has been taken, and must reach the application whatever happens here.
      errno_of([&] { explain_cm_event(event, [&] { return query_route(event.id); }); });
    }
    return reply;
  }

  rdma_ucm_query_route_resp query_route(std::uint32_t id) const {
    const auto query =
        abi::encode(rdma_ucm_cmd_hdr{RDMA_USER_CM_CMD_QUERY_ROUTE, 0, 0}, rdma_ucm_query{0, id, 0});
    return abi::decode<rdma_ucm_query_route_resp>(
        call_engine(process_, abi::decode<abi::CmCommand>(query), std::array{channel_}));
  }

  Reply without_engine() {
    if (is_to_end()) return end_locally();
    if (number_ == RDMA_USER_CM_CMD_GET_EVENT) return report_removal();
    require(number_ == RDMA_USER_CM_CMD_CREATE_ID && !ledger_.owes_removals(id_), EIO);
    replace_socket(open_channel(process_), {});
    return with_engine();
  }

  /// librdmacm waits until it has acknowledged as many events as the answer says.
  Reply end_locally() const {
    if (number_ != RDMA_USER_CM_CMD_DESTROY_ID) return {};
    return as_reply(
        rdma_ucm_destroy_id_resp{ledger_.remove(id_, read_body<rdma_ucm_destroy_id>(command_).id)});
  }

  Reply report_removal() {
    require(!ledger_.is_quiet(id_), EAGAIN);
    const auto removal = ledger_.take_removal(id_);
    // Another thread may have closed the descriptor, or have done this already.
    // The shim makes fstat call it a character device, so only its inode tells.
    struct stat status {};
    if (!ledger_.owes_removals(id_) && ::fstat(descriptor_, &status) == 0 && status.st_ino == id_) {
      auto [near_end, far_end] = os::socket_pair();
      os::check(::fchmod(near_end.get(), abi::cm_channel_mode & ~S_IFMT), "fchmod");
      replace_socket(near_end, std::move(far_end));
    }
    if (!removal) fail(ESTALE, "no event is left");
    auto event = abi::decode<rdma_ucm_event_resp>({});
    event.uid = removal->cookie;
    event.id = removal->handle;
    event.event = device_removal_event;
    // With no status, librdmacm would take it for the success of a synchronous call.
    event.status = static_cast<std::uint32_t>(-ENODEV);
    return as_reply(event);
  }

  void replace_socket(const os::Descriptor& socket, os::Descriptor far_end) {
    os::replace_file(descriptor_, socket);
    const CmLedger::ChannelId old = std::exchange(id_, os::id_of(socket).second);
    ledger_.rename(old, id_, std::move(far_end));
  }

  Process& process_;
  CmLedger& ledger_;
  int channel_;
  int descriptor_;
  CmLedger::ChannelId id_;
  const abi::CmCommand& command_;
  std::uint32_t number_;
};

}  // namespace

int open_cm_channel() {
  int channel = -1;
  const int error = errno_of("rdma_create_event_channel", [&] {
    Process& process = Process::get();
    const std::lock_guard lock{process.mutex};
    channel = open_channel(process).release();
  });
  return error != 0 ? -error : channel;
}

int execute_cm_command(int channel, int descriptor, const void* command, std::size_t size) {
  abi::CmCommand request;
  std::memcpy(request.bytes.data(), command, std::min(size, request.bytes.size()));
  const auto header = abi::decode<rdma_ucm_cmd_hdr>(request.bytes);
  return errno_of(name_of_cm_command(header.cmd), [&] {
    if (header.cmd == RDMA_USER_CM_CMD_SET_OPTION) inline_option(request);
    Process& process = Process::get();
    const std::lock_guard lock{process.mutex};
    const Reply response = Execution{process, channel, descriptor, request}.run();
    if (header.out == 0) return;
    std::memcpy(response_of(request, header.cmd), response.data(),
                std::min<std::size_t>(header.out, response.size()));
  });
}

}  // namespace spindrift::verbs
