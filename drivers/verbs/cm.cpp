#include "verbs/cm.hpp"

#include <algorithm>
#include <cstring>

#include "os/socket.hpp"
#include "queue/cm_abi.hpp"
#include "verbs/errors.hpp"
#include "verbs/process.hpp"

namespace spindrift::verbs {
namespace {

/// The process must be locked.
queue::Connection& engine(Process& process) {
  return process.cm ? *process.cm : process.cm.emplace(process.connect());
}

std::byte* body_of(queue::CmCommand& command) { return &command.bytes[sizeof(rdma_ucm_cmd_hdr)]; }

template <class Body>
Body read_body(const queue::CmCommand& command) {
  return queue::decode<Body>(std::span{command.bytes}.subspan(sizeof(rdma_ucm_cmd_hdr)));
}

/// The engine cannot follow a pointer.
void inline_option(queue::CmCommand& command) {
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
void* response_of(const queue::CmCommand& command, std::uint32_t number) {
  return reinterpret_cast<void*>(number == RDMA_USER_CM_CMD_CREATE_ID
                                     ? read_body<rdma_ucm_create_id>(command).response
                                     : read_body<std::uint64_t>(command));
}

}  // namespace

int open_cm_channel() {
  int channel = -1;
  const int error = errno_of([&] {
    Process& process = Process::get();
    const std::lock_guard lock{process.mutex};
    try {
      engine(process).call(queue::OpenCmChannel{});
    } catch (const std::system_error&) {
      process.cm.reset();  // it may lead to an engine that has ended since
      engine(process).call(queue::OpenCmChannel{});
    }
    channel = engine(process).take_descriptor(0).release();
  });
  return error != 0 ? -error : channel;
}

int execute_cm_command(int channel, const void* command, std::size_t size) {
  return errno_of([&] {
    queue::CmCommand request;
    std::memcpy(request.bytes.data(), command, std::min(size, request.bytes.size()));
    const auto header = queue::decode<rdma_ucm_cmd_hdr>(request.bytes);
    if (header.cmd == RDMA_USER_CM_CMD_SET_OPTION) inline_option(request);
    const std::array channels{channel,
                              static_cast<int>(read_body<rdma_ucm_migrate_id>(request).fd)};
    const std::size_t count = header.cmd == RDMA_USER_CM_CMD_MIGRATE_ID ? 2 : 1;

    Process& process = Process::get();
    const std::lock_guard lock{process.mutex};
    // An engine that has gone has ended its ids, and there are no more events to wait for.
    const bool is_to_end =
        header.cmd == RDMA_USER_CM_CMD_DESTROY_ID || header.cmd == RDMA_USER_CM_CMD_LEAVE_MCAST;
    const auto response = is_to_end && os::has_hung_up(channel)
                              ? queue::CmCommand::Reply{}
                              : engine(process).call(request, std::span{channels}.first(count));
    if (header.out == 0) return;
    std::memcpy(response_of(request, header.cmd), response.data(),
                std::min<std::size_t>(header.out, response.size()));
  });
}

}  // namespace spindrift::verbs
