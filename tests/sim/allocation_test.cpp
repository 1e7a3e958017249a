#include <atomic>
#include <cstdlib>
#include <new>

#include "abi/cm_abi.hpp"
#include "fuzz/served_engine.hpp"
#include "sim/fuse.hpp"
#include "sim/pair.hpp"

namespace {

std::atomic<std::size_t> allocations;

}  // namespace

// Counts for the whole program. The sanitizers still see each block, through malloc.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  spindrift::sim::Fuse* fuse = spindrift::sim::Fuse::active;
  return fuse != nullptr && fuse->fails() ? nullptr : std::malloc(size);
}
void* operator new(std::size_t size) {
  void* block = operator new(size, std::nothrow);
  if (block == nullptr) throw std::bad_alloc{};
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }

namespace spindrift::sim {
namespace {

TEST_CASE("once its queues have grown, the packet path does not allocate", "[engine]") {
  const double loss = GENERATE(0.0, 0.01);
  Pair pair{{.fabric = {.rate = BitRate::gigabits(25), .delay = 10us, .loss = loss},
             .spray = GENERATE(true, false)}};
  const auto allocations_in_round = [&] {
    const std::size_t before = allocations;
    pair.stream(IBV_WR_RDMA_WRITE, 200);
    pair.stream(IBV_WR_RDMA_READ, 200);
    return allocations - before;
  };
  CHECK(allocations_in_round() > 0);
  // A worse run of losses than any before still grows a queue, so not every round is clean.
  int clean_rounds = 0;
  for (int round = 0; round < 20; ++round) clean_rounds += allocations_in_round() == 0 ? 1 : 0;
  CHECK(clean_rounds >= (loss > 0 ? 10 : 18));
}

/// Makes, connects and destroys one of everything. A request that finds no memory is made again.
class ControlTour {
 public:
  explicit ControlTour(fuzz::ServedEngine& engine) : engine_(engine) {}

  void run() {
    engine_.connect();
    succeed([&] { return engine_.open_device(); });
    call(abi::AddArena{}, std::array{engine_.files.front().get()});
    const abi::Handle pd = call(abi::AllocPd{}).handle;
    const abi::Handle key = call(abi::RegisterRegion{pd, 1, 4096, 4096, 4096}).handle;
    const abi::Handle window = call(abi::CreateWindow{pd, IBV_MW_TYPE_1}).handle;
    const abi::Handle channel = call(abi::CreateEventChannel{}).handle;
    const abi::Handle completions = call(abi::CreateCompletionQueue{place(), 1, 4, channel}).handle;
    call(abi::ResizeCompletionQueue{place(), completions, 8});
    const abi::Handle xrc = call(abi::OpenXrcd{1}, std::array{engine_.files.front().get()}).handle;
    const abi::Handle shared = call(abi::CreateSrq{place(), 2, pd, 4, 1, xrc, completions}).handle;
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD, abi::srd_type, IBV_QPT_XRC_RECV}) {
      const abi::Handle made = call(abi::CreateQueuePair{place(),
                                                         place(),
                                                         3,
                                                         pd,
                                                         completions,
                                                         completions,
                                                         type,
                                                         0,
                                                         {4, 4, 1, 1, 0},
                                                         abi::no_handle,
                                                         xrc})
                                   .handle;
      if (type == IBV_QPT_RC) connect(made);
      for (const std::uint32_t is_member : {1U, 0U}) {
        if (type == IBV_QPT_UD)
          call(abi::ChangeMembership{wire::IpAddress::v4(0xef000001).bytes, made, is_member});
      }
      call(abi::DestroyQueuePair{made});
    }
    call(abi::OpenCmChannel{});
    const int cm_channel = engine_.files.back().get();
    const rdma_ucm_create_id id{
        .uid = 1, .response = 0, .ps = RDMA_PS_TCP, .qp_type = IBV_QPT_RC, .reserved = {}};
    abi::CmCommand command;
    std::ranges::copy(abi::encode(rdma_ucm_cmd_hdr{RDMA_USER_CM_CMD_CREATE_ID, sizeof id, 4}, id),
                      command.bytes.begin());
    call(command, std::array{cm_channel});
    call(abi::DestroySrq{shared});
    call(abi::CloseXrcd{xrc});
    call(abi::DestroyCompletionQueue{completions});
    call(abi::DestroyEventChannel{channel});
    call(abi::DestroyWindow{window});
    call(abi::DeregisterRegion{key});
    call(abi::DeallocPd{pd});
  }

 private:
  static std::vector<std::byte> succeed(auto&& ask) {
    fuzz::ServedEngine::Answer answer = ask();
    if (answer.error == ENOMEM) answer = ask();
    if (answer.error != 0) throw std::system_error(answer.error, std::generic_category());
    return answer.body;
  }

  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> descriptors = {}) {
    INFO("request " << static_cast<int>(Request::operation));
    return abi::decode<typename Request::Reply>(succeed([&] {
      return engine_.ask(Request::operation, std::as_bytes(std::span{&request, 1}), descriptors);
    }));
  }

  abi::Place place() { return {0, used_ += 8192}; }

  void connect(abi::Handle qp) {
    ibv_qp_attr to{};
    to.port_num = to.ah_attr.port_num = to.ah_attr.is_global = 1;
    to.qp_state = IBV_QPS_INIT;
    call(abi::ModifyQueuePair{
        qp, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, to});
    to.qp_state = IBV_QPS_RTR;
    to.path_mtu = IBV_MTU_1024;
    to.dest_qp_num = 16;
    std::ranges::copy(wire::IpAddress::v4(0x7f000002).bytes, to.ah_attr.grh.dgid.raw);
    call(abi::ModifyQueuePair{qp,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                              to});
  }

  fuzz::ServedEngine& engine_;
  std::uint64_t used_ = 128 << 10;  // after the doorbells
};

TEST_CASE("any allocation on the control path may fail, and nothing is lost", "[engine]") {
  std::size_t failing = 1;
  for (std::size_t left = 0; left == 0; ++failing) {
    CAPTURE(failing);
    fuzz::ServedEngine engine;
    left = failing;
    engine.around_serving = [&](const auto& serve) {
      Fuse fuse{left};
      fuse.apply_to(serve);
      left = fuse.left;
    };
    try {
      ControlTour{engine}.run();
    } catch (const std::system_error& error) {
      // Only a connection that could not be taken at all is closed.
      CHECK((error.code().value() == EIO && engine.files.size() == 1));
    }
    engine.hang_up();
    CHECK_NOTHROW(engine.check_that_nothing_is_left());
  }
  CHECK(failing > 50);
}

}  // namespace
}  // namespace spindrift::sim
