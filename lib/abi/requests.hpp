// The client protocol: what an application or a command asks of the engine over its socket.
//
// A message is a header and one of these structures, and each gets one reply. Any change, here or
// in the shared memory, takes a new version, and an engine speaks only its own.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "abi/payload.hpp"
#include "base/handle_table.hpp"

namespace spindrift::abi {

inline constexpr std::uint16_t client_protocol_version = 5;
inline constexpr const char* socket_name = "control";
inline constexpr const char* run_directory_variable = "SPINDRIFT_RUN_DIR";

using spindrift::Handle;
inline constexpr Handle no_handle = ~0U;

enum class Operation : std::uint16_t {
  open = 1,
  add_arena,
  alloc_pd,
  dealloc_pd,
  register_region,
  deregister_region,
  create_event_channel,
  destroy_event_channel,
  create_completion_queue,
  destroy_completion_queue,
  create_qp,
  modify_qp,
  query_qp,
  destroy_qp,
  take_lease,
  release_lease,
  read_statistics,
  reregister_region,
  locate_range,
  create_window,
  destroy_window,
  resize_completion_queue,
  create_srq,
  modify_srq,
  query_srq,
  destroy_srq,
  open_xrcd,
  close_xrcd,
  open_qp,
  change_membership,
  open_cm_channel,
  cm_command,
  read_usage,
  read_payload,
  query_port,
  map_counters,
  start_capture,
  send_probes,
  read_echoes,
  reload,
};

struct RequestHeader {
  std::uint16_t version = client_protocol_version;
  Operation operation{};
  std::uint32_t reserved = 0;
};

/// If the request was refused for a mistake, the rest of the reply is the reason, as text.
struct ReplyHeader {
  std::int32_t error = 0;  // an errno
  std::uint32_t reserved = 0;
};

/// Where a ring lies in the client's arenas. For a card, `offset` is its I/O address.
struct Place {
  std::uint64_t arena = 0;
  std::uint64_t offset = 0;
};

using DeviceName = std::array<char, 64>;

struct Done {};

struct Created {
  Handle handle = 0;
};

/// How many events the application has been handed for a destroyed object, and must acknowledge.
struct Destroyed {
  std::uint32_t completion_events = 0;
  std::uint32_t async_events = 0;
};

/// Brings the first arena, which starts with a doorbell for each core, and if possible the
/// process's `mem` and `maps` from /proc. The reply brings the eventfd that wakes the engine, and
/// the socket of asynchronous events. EPERM means that the engine cannot reach the memory.
///
/// An agent's reply also brings its VFIO container, in which the provider pins its own memory at
/// the I/O addresses that it is given. The first of them is for a DoorbellQueue.
struct Open {
  static constexpr Operation operation = Operation::open;
  struct Reply {
    std::uint64_t guid = 0;
    std::uint32_t cores = 0;  // Each has a ring in every completion queue.
    std::uint32_t lacks_multicast = 0;
    // These are a tenant's quotas, or 0.
    std::uint32_t max_qps = 0;
    std::uint32_t max_regions = 0;
    // Only an agent gives these.
    std::uint64_t first_io_address = 0;
    std::uint64_t io_addresses = 0;

    bool is_on_card() const { return io_addresses != 0; }
  };

  DeviceName device{};
  std::uint64_t guard = 0;  // See drivers/host/process/process_space.hpp.
  /// See drivers/host/process/process_files.hpp. A card is told where the DoorbellQueue is.
  std::uint64_t arena_address = 0;
};

struct QueryPort {
  static constexpr Operation operation = Operation::query_port;
  struct Reply {
    std::uint64_t bits_per_second = 0;
    std::uint32_t mtu = 0;  // ibv_mtu
    std::uint32_t is_up = 0;
  };
};

/// Brings a sealed memory file. Arenas are numbered in the order in which they are added.
struct AddArena {
  static constexpr Operation operation = Operation::add_arena;
  using Reply = Done;
};

struct AllocPd {
  static constexpr Operation operation = Operation::alloc_pd;
  using Reply = Created;
};

/// The reply's handle is the key.
struct RegisterRegion {
  static constexpr Operation operation = Operation::register_region;
  using Reply = Created;

  Handle pd = 0;
  std::uint32_t access = 0;
  std::uint64_t address = 0;  // For a card, it is an I/O address.
  std::uint64_t iova = 0;
  std::uint64_t length = 0;
  // See page_map.hpp. Without these the region follows its addresses, as one on demand does.
  std::uint64_t has_page_map = 0;
  Place page_map{};
  Place gate{};  // It is the same for all of a context's regions.
};

/// The region keeps its key.
struct ReregisterRegion {
  static constexpr Operation operation = Operation::reregister_region;
  using Reply = Done;

  RegisterRegion region{};
  std::uint32_t key = 0;
  std::uint32_t reserved = 0;
};

/// Asks where part of an on-demand region lies in the application. It fails as ibv_advise_mr does.
struct LocateRange {
  static constexpr Operation operation = Operation::locate_range;
  struct Reply {
    std::uint64_t address = 0;
  };

  ibv_sge range{};
  Handle pd = 0;
  std::uint32_t access = 0;
};

/// The reply's handle is the first key.
struct CreateWindow {
  static constexpr Operation operation = Operation::create_window;
  using Reply = Created;

  Handle pd = 0;
  std::uint32_t type = 0;  // ibv_mw_type
};

/// The reply brings the socket that completion events arrive on.
struct CreateEventChannel {
  static constexpr Operation operation = Operation::create_event_channel;
  using Reply = Created;
};

struct CreateCompletionQueue {
  static constexpr Operation operation = Operation::create_completion_queue;
  using Reply = Created;

  Place ring{};
  std::uint64_t cookie = 0;  // It names the queue in events.
  std::uint32_t entries = 0;
  Handle channel = no_handle;
  std::uint32_t wants_timestamps = 0;
  std::uint32_t reserved = 0;
};

/// The engine moves the waiting completions into the new rings. A card only goes on in the new ring
/// at the same index, and the client moves them.
struct ResizeCompletionQueue {
  static constexpr Operation operation = Operation::resize_completion_queue;
  using Reply = Done;

  Place ring{};
  Handle handle = 0;
  std::uint32_t entries = 0;
  std::uint32_t consumed = 0;  // Only a card needs to be told.
  std::uint32_t reserved = 0;
};

struct CreateSrq {
  static constexpr Operation operation = Operation::create_srq;
  struct Reply {
    Handle handle = 0;
    std::uint32_t number = 0;  // XRC
  };

  Place ring{};
  std::uint64_t cookie = 0;
  Handle pd = 0;
  std::uint32_t entries = 0;
  std::uint32_t max_sge = 0;
  Handle xrcd = no_handle;
  Handle completions = no_handle;  // XRC
  std::uint32_t reserved = 0;
};

/// With IBV_SRQ_MAX_WR, the engine moves the waiting receives into the new ring.
struct ModifySrq {
  static constexpr Operation operation = Operation::modify_srq;
  using Reply = Done;

  Place ring{};
  Handle handle = 0;
  std::int32_t mask = 0;
  std::uint32_t entries = 0;
  std::uint32_t limit = 0;
};

/// May bring a file, whose inode names the domain for all applications.
struct OpenXrcd {
  static constexpr Operation operation = Operation::open_xrcd;
  using Reply = Created;

  std::uint32_t may_create = 0;
  std::uint32_t must_create = 0;
};

/// What the type of queue pair does not have is ignored.
struct CreateQueuePair {
  static constexpr Operation operation = Operation::create_qp;
  struct Reply {
    Handle handle = 0;  // It is also the queue pair's bit in its core's doorbell.
    std::uint32_t number = 0;
    std::uint32_t core = 0;
  };

  Place send_ring{};
  Place receive_ring{};
  std::uint64_t cookie = 0;
  Handle pd = 0;
  Handle send_completions = 0;
  Handle receive_completions = 0;
  std::uint32_t type = IBV_QPT_RC;
  std::uint32_t signal_all = 0;
  ibv_qp_cap capacity{};
  Handle srq = no_handle;
  Handle xrcd = no_handle;
  std::uint32_t wants_grh = 0;  // SRD
  std::uint32_t reserved = 0;

  ibv_qp_type qp_type() const { return static_cast<ibv_qp_type>(type); }
};

/// Opens another handle on an XRC receiver, which lives until its last one is destroyed.
struct OpenQueuePair {
  static constexpr Operation operation = Operation::open_qp;
  using Reply = CreateQueuePair::Reply;

  std::uint64_t cookie = 0;
  Handle xrcd = 0;
  std::uint32_t number = 0;
};

struct ChangeMembership {
  static constexpr Operation operation = Operation::change_membership;
  using Reply = Done;

  std::array<std::uint8_t, 16> group{};
  Handle qp = 0;
  std::uint32_t is_member = 0;
};

struct ModifyQueuePair {
  static constexpr Operation operation = Operation::modify_qp;
  using Reply = Done;

  Handle handle = 0;
  std::int32_t mask = 0;
  ibv_qp_attr attributes{};
};
static_assert(sizeof(ibv_qp_attr) == 144);

/// A request that only names an object.
template <Operation Which, class Answer>
struct OnObject {
  static constexpr Operation operation = Which;
  using Reply = Answer;

  Handle handle = 0;
};

using DeallocPd = OnObject<Operation::dealloc_pd, Done>;
using DeregisterRegion = OnObject<Operation::deregister_region, Done>;
using DestroyEventChannel = OnObject<Operation::destroy_event_channel, Done>;
using DestroyCompletionQueue = OnObject<Operation::destroy_completion_queue, Destroyed>;
using QueryQueuePair = OnObject<Operation::query_qp, ibv_qp_attr>;
using DestroyQueuePair = OnObject<Operation::destroy_qp, Destroyed>;
using DestroyWindow = OnObject<Operation::destroy_window, Done>;
using QuerySrq = OnObject<Operation::query_srq, ibv_srq_attr>;
using DestroySrq = OnObject<Operation::destroy_srq, Destroyed>;
using CloseXrcd = OnObject<Operation::close_xrcd, Done>;

/// The reply brings a socket that stands for /dev/infiniband/rdma_cm. It is readable while events
/// wait, and the channel's ids last until its last copy is closed.
struct OpenCmChannel {
  static constexpr Operation operation = Operation::open_cm_channel;
  using Reply = Done;
};

/// A command of Linux's <rdma/rdma_user_cm.h>, and its response. It brings the channel's socket,
/// and after it, for MIGRATE_ID, the old one's. SET_OPTION has its value in place of its pointer.
struct CmCommand {
  static constexpr Operation operation = Operation::cm_command;
  using Reply = std::array<std::byte, 384>;

  std::array<std::byte, 384> bytes{};
};

/// Keeps a private engine running, until it is released or its connection closes.
struct TakeLease {
  static constexpr Operation operation = Operation::take_lease;
  struct Reply {
    std::int32_t engine_process = 0;
  };
};

struct ReleaseLease {
  static constexpr Operation operation = Operation::release_lease;
  struct Reply {
    std::uint32_t engine_is_ending = 0;
  };
};

/// What the processes under this connection's lease have done with the devices.
struct ReadUsage {
  static constexpr Operation operation = Operation::read_usage;
  enum class Reply : std::uint32_t { nothing, queried, prepared, transferred };
};

/// What they have carried so far. An engine inside a program answers for all its clients.
struct ReadPayload {
  static constexpr Operation operation = Operation::read_payload;
  using Reply = Payload;
};

}  // namespace spindrift::abi
