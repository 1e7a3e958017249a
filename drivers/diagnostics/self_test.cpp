#include "diagnostics/self_test.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <random>
#include <span>

#include "base/text.hpp"
#include "base/units.hpp"
#include "client/connecting.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::diagnostics {
namespace {

using TestClock = std::chrono::steady_clock;

constexpr auto message_sizes = std::to_array<std::uint32_t>({1, 1000, 4097, 65536, 1 << 20});
constexpr std::size_t rounds = 4;
constexpr Duration max_wait_for_completion = 5s;

/// The program is not linked against libibverbs, so that `doctor` can say that it is missing.
template <class Function>
Function* find_verb(const char* name) {
  static void* const library = ::dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);
  void* found = library != nullptr ? ::dlsym(library, name) : nullptr;
  if (found == nullptr) throw std::runtime_error("libibverbs is not installed");
  return reinterpret_cast<Function*>(found);
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a function's name
#define SPINDRIFT_VERB(name) find_verb<decltype(name)>(#name)

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

template <class Object>
Owned<Object> own(Object* made, int (*destroy)(Object*), const char* what) {
  if (made == nullptr) os::check(-1, what);
  return {made, destroy};
}

void check_verb(int error, const char* what) {
  if (error != 0) fail(error, what);
}

/// Two queue pairs of one device, connected to each other.
class Loop {
 public:
  explicit Loop(ibv_device* device)
      : context_(own(SPINDRIFT_VERB(ibv_open_device)(device), SPINDRIFT_VERB(ibv_close_device),
                     "ibv_open_device")),
        pd_(own(SPINDRIFT_VERB(ibv_alloc_pd)(context_.get()), SPINDRIFT_VERB(ibv_dealloc_pd),
                "ibv_alloc_pd")),
        region_(own(SPINDRIFT_VERB(ibv_reg_mr)(
                        pd_.get(), memory_.data(), memory_.size(),
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
                    SPINDRIFT_VERB(ibv_dereg_mr), "ibv_reg_mr")),
        cq_(own(SPINDRIFT_VERB(ibv_create_cq)(context_.get(), 4, nullptr, nullptr, 0),
                SPINDRIFT_VERB(ibv_destroy_cq), "ibv_create_cq")),
        requester_(create_qp()),
        responder_(create_qp()) {
    connect(*requester_, *responder_);
    connect(*responder_, *requester_);
  }

  /// Throws unless the bytes arrive.
  void transfer(ibv_wr_opcode opcode, std::uint32_t size) {
    const std::span near = std::span{memory_}.first(size);
    const std::span far = std::span{memory_}.subspan(memory_.size() / 2, size);
    const auto [from, to] =
        opcode == IBV_WR_RDMA_READ ? std::pair{far, near} : std::pair{near, far};
    std::ranges::generate(from, [this] { return static_cast<std::uint8_t>(random_()); });
    std::ranges::transform(from, to.begin(), std::bit_not<std::uint8_t>{});
    const std::vector<std::uint8_t> expected{from.begin(), from.end()};

    ibv_sge local{reinterpret_cast<std::uintptr_t>(near.data()), size, region_->lkey};
    ibv_sge remote{reinterpret_cast<std::uintptr_t>(far.data()), size, region_->lkey};
    if (opcode == IBV_WR_SEND) {
      ibv_recv_wr receive{0, nullptr, &remote, 1};
      ibv_recv_wr* refused = nullptr;
      check_verb(ibv_post_recv(responder_.get(), &receive, &refused), "ibv_post_recv");
    }
    ibv_send_wr request{};
    request.sg_list = &local;
    request.num_sge = 1;
    request.opcode = opcode;
    request.wr.rdma = {remote.addr, region_->rkey};
    ibv_send_wr* refused = nullptr;
    check_verb(ibv_post_send(requester_.get(), &request, &refused), "ibv_post_send");
    await_completion();
    if (opcode == IBV_WR_SEND) await_completion();
    if (!std::ranges::equal(to, expected))
      throw std::runtime_error(fmt::format("a message of {} bytes arrived changed", size));
  }

 private:
  Owned<ibv_qp> create_qp() const {
    ibv_qp_init_attr wanted{nullptr, cq_.get(), cq_.get(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 1};
    return own(SPINDRIFT_VERB(ibv_create_qp)(pd_.get(), &wanted), SPINDRIFT_VERB(ibv_destroy_qp),
               "ibv_create_qp");
  }

  void connect(ibv_qp& qp, const ibv_qp& peer) const {
    ibv_port_attr port{};
    check_verb(SPINDRIFT_VERB(ibv_query_port)(context_.get(), 1,
                                              reinterpret_cast<_compat_ibv_port_attr*>(&port)),
               "ibv_query_port");
    ibv_gid gid{};
    if (SPINDRIFT_VERB(ibv_query_gid)(context_.get(), 1, 0, &gid) != 0 ||
        (gid.global.subnet_prefix | gid.global.interface_id) == 0)
      throw std::runtime_error("it has no address");
    for (const abi::ModifyQueuePair& step : client::steps_to_rts(
             {}, IBV_QPT_RC, {std::to_array(gid.raw), peer.qp_num}, {.mtu = port.active_mtu})) {
      ibv_qp_attr attributes = step.attributes;
      check_verb(SPINDRIFT_VERB(ibv_modify_qp)(&qp, &attributes, step.mask), "ibv_modify_qp");
    }
  }

  void await_completion() const {
    const auto give_up = TestClock::now() + max_wait_for_completion;
    ibv_wc completion{};
    while (ibv_poll_cq(cq_.get(), 1, &completion) <= 0) {
      if (TestClock::now() > give_up) throw std::runtime_error("a request did not complete");
    }
    if (completion.status != IBV_WC_SUCCESS)
      throw std::runtime_error(fmt::format("a request failed: {}",
                                           SPINDRIFT_VERB(ibv_wc_status_str)(completion.status)));
  }

  std::vector<std::uint8_t> memory_ =
      std::vector<std::uint8_t>(2 * std::size_t{message_sizes.back()});
  std::minstd_rand random_{std::random_device{}()};
  Owned<ibv_context> context_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> region_;
  Owned<ibv_cq> cq_;
  Owned<ibv_qp> requester_;
  Owned<ibv_qp> responder_;
};

std::string exercise(ibv_device* device) {
  Loop loop{device};
  std::size_t messages = 0;
  std::size_t bytes = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND}) {
      for (const std::uint32_t size : message_sizes) {
        loop.transfer(opcode, size);
        ++messages;
        bytes += size;
      }
    }
  }
  return fmt::format("{} WRITEs, READs and SENDs, with all {} bytes right", messages, bytes);
}

}  // namespace

bool run_self_test(const std::string& device) {
  // Without it, libibverbs would list the host's real adapters, and nobody has named those.
  if (std::getenv("SYSFS_PATH") == nullptr)
    throw std::runtime_error(
        "--self-test needs a device: `spindrift run -- spindrift doctor --self-test`");
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices{
      SPINDRIFT_VERB(ibv_get_device_list)(&count), SPINDRIFT_VERB(ibv_free_device_list)};
  std::size_t tested = 0;
  bool has_passed = true;
  for (ibv_device* each : std::span{devices.get(), devices ? static_cast<std::size_t>(count) : 0}) {
    if (!device.empty() && device != each->name) continue;
    ++tested;
    std::string outcome;
    try {
      outcome = exercise(each);
    } catch (const std::runtime_error& error) {
      outcome = fmt::format("FAILED: {}", error.what());
      has_passed = false;
    }
    os::write_all(STDOUT_FILENO, printable(fmt::format("{}: {}", each->name, outcome)) + '\n');
  }
  if (tested == 0)
    throw std::runtime_error("libibverbs lists no device" +
                             (device.empty() ? "" : " " + quote(device)));
  return has_passed;
}

}  // namespace spindrift::diagnostics
