// Verbs objects for tests that use the public API alone, and so run on any RoCE device.
//
//   SPINDRIFT_TEST_DEVICE        the first end's device (the first one listed)
//   SPINDRIFT_TEST_PEER_DEVICE   the second end's (the last one listed, or the one named above)
//   SPINDRIFT_TEST_PEER_RUN_DIR  where the second end's engine is, if Spindrift has two
//   SPINDRIFT_TEST_GID_INDEX     of both (0)
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <vector>

#include "support/catch.hpp"

namespace verbs_test {

using Bytes = std::vector<std::uint8_t>;

template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const { Destroy(object); }
};
using Context = std::unique_ptr<ibv_context, Destroyer<ibv_close_device>>;
using Domain = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using Region = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using Channel = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using Cq = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using Qp = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;
using Srq = std::unique_ptr<ibv_srq, Destroyer<ibv_destroy_srq>>;
using Xrcd = std::unique_ptr<ibv_xrcd, Destroyer<ibv_close_xrcd>>;
using Window = std::unique_ptr<ibv_mw, Destroyer<ibv_dealloc_mw>>;
using Ah = std::unique_ptr<ibv_ah, Destroyer<ibv_destroy_ah>>;

template <class Object>
Object* made(Object* object) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category(), "set-up");
  return object;
}

/// The errno with which something was not made, or 0.
int refusal(const auto& object) { return object ? 0 : errno; }

inline constexpr std::uint32_t qkey = 0x11223344;
inline constexpr std::size_t grh_size = 40;

inline constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned any_access = remote_access | IBV_ACCESS_LOCAL_WRITE;

/// Whether the condition came true before a generous timeout.
bool eventually(const std::function<bool()>& condition);
/// No byte is zero, and no two seeds or offsets look alike.
Bytes pattern(std::size_t size, std::uint32_t seed = 1);
bool is_blank(std::span<const std::uint8_t> bytes);
bool is_readable(int descriptor);
/// Forks a child that dies with its parent.
pid_t fork_dependant();

/// Anonymous memory, whose pages cost nothing until they are touched.
class Pages {
 public:
  explicit Pages(std::size_t size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::span<std::uint8_t> bytes;
};

struct Options {
  std::size_t size = 64 << 10;
  std::optional<ibv_mtu> mtu{};  // the port's
  std::uint32_t psn = 0x123456;
  std::uint8_t timeout = 14;
  std::uint8_t retries = 7;
  std::uint8_t rnr_retries = 7;
  std::uint8_t reads = 8;
  unsigned access = remote_access;
  int completions = 512;
  ibv_qp_cap capacity{128, 128, 4, 4, 128};
  ibv_qp_type type = IBV_QPT_RC;
  std::uint64_t batch_operations = 0;  // for ibv_wr_*
};

/// What one end tells the other.
struct Address {
  ibv_gid gid;
  std::uint32_t qpn;
  std::uint32_t rkey;
  std::uint64_t buffer;
};

struct Request {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> ranges{};
  std::uint64_t remote = 0;
  std::uint32_t rkey = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  std::uint64_t id = 0;
  std::uint32_t immediate = 0;
  std::uint64_t compare_add = 0;
  std::uint64_t swap = 0;
  std::uint32_t srq = 0;
  ibv_ah* ah = nullptr;  // with this, `remote` is a queue pair and `rkey` a Q_Key
};

ibv_sge range_of(const ibv_mr& region, std::size_t offset, std::size_t length);

/// A context with one queue pair, a completion queue for each direction, and a zeroed buffer.
class End {
 public:
  enum class Role { first, second };

  End(Role role, const Options& wanted);

  Address address() const;
  ibv_device_attr_ex device() const;
  /// What its own queue pair was made from.
  ibv_qp_init_attr_ex recipe() const;
  Qp create_qp(ibv_qp_init_attr_ex attributes) const {
    return Qp{ibv_create_qp_ex(context.get(), &attributes)};
  }
  static ibv_ah_attr route_to(const ibv_gid& gid);
  Ah create_ah(const ibv_gid& gid) const;
  Region register_memory(std::span<std::uint8_t> memory, unsigned access = any_access) const;
  ibv_sge range(std::size_t offset, std::size_t length) const {
    return range_of(*region, offset, length);
  }

  /// The attributes and mask that take a queue pair to INIT, RTR or RTS.
  std::pair<ibv_qp_attr, int> step(ibv_qp_state to, const Address& peer) const;
  void advance(ibv_qp_state to, const Address& peer) const;
  void connect(const Address& peer) const;
  int move_to(ibv_qp_state to) const;
  ibv_qp_state state() const;

  int try_post(Request request) const;
  void post(const Request& request) const { REQUIRE(try_post(request) == 0); }
  /// To its shared queue, if it has one.
  int try_receive(std::vector<ibv_sge> ranges, std::uint64_t id = 0) const;
  void receive(const std::vector<ibv_sge>& ranges, std::uint64_t id = 0) const {
    REQUIRE(try_receive(ranges, id) == 0);
  }
  ibv_wc sent() const { return await(*send_cq); }
  ibv_wc received() const { return await(*receive_cq); }
  ibv_wc_status perform(const Request& request) const;
  static ibv_wc await(ibv_cq& cq);
  static bool is_empty(ibv_cq& cq);
  /// Waits for an asynchronous event, and acknowledges it.
  ibv_event_type next_event() const;
  ibv_cq* next_completion_event() const;

  Options options;
  Bytes bytes;
  Context context;
  Domain domain;
  Region region;
  Channel channel;  // of the receive queue's completions
  Cq send_cq;
  Cq receive_cq;
  Srq srq;
  Qp qp;
};

// A device that does not advertise one of these must refuse it, which they check. A case that needs
// it then ends, with a warning.
bool lacks_paging_on_demand();
bool lacks_timestamps();

/// Two connected ends. `a` starts with a pattern in its buffer.
struct Pair {
  explicit Pair(const Options& options = {});

  /// With queue pairs made anew. Returns the old ones.
  std::pair<Qp, Qp> reconnect();
  /// From `a`, between the same offset of both buffers.
  Request request(ibv_wr_opcode opcode, std::size_t length, std::size_t offset = 0) const;

  End a;
  End b;
};

}  // namespace verbs_test
