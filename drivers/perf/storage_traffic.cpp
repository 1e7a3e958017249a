// This mode is block storage, in the manner of Solar. The targets only own memory. Each of the
// client's slots writes some blocks to one of them, reads them back, and compares.
#include <bit>

#include "perf/context.hpp"
#include "perf/pattern.hpp"

namespace spindrift::perf {
namespace {

std::size_t slot_count(const Settings& settings) {
  return std::size_t{settings.qps} * settings.depth();
}

/// A target has an extent of the largest size for each slot, so no two requests overlap.
class StorageTargets final : public Traffic {
 public:
  StorageTargets(const Plan& plan, engine::Engine& engine) : settings_(plan.settings) {
    while (targets_.size() < settings_.targets()) {
      targets_.emplace_back(
          plan, *engine.devices()[targets_.size()],
          Context::Shape{.busy_qps = settings_.qps,
                         .buffer_size = slot_count(settings_) * settings_.size()});
    }
  }

  void describe(PeerInfo& own) const override {
    own.targets.clear();
    for (const Context& target : targets_) own.targets.push_back(target.describe());
  }

  void connect(const PeerInfo& peer) override {
    const auto all = qps_of(peer.targets.front());
    const std::size_t each = settings_.qps;
    if (all.size() != each * (settings_.is_srd() ? 1 : targets_.size()))
      throw std::runtime_error("the peer has another number of queue pairs");
    for (std::size_t index = 0; index < targets_.size(); ++index)
      targets_[index].connect(std::span{all}.subspan(settings_.is_srd() ? 0 : index * each, each));
  }

 private:
  const Settings& settings_;
  std::deque<Context> targets_;
};

class StorageClient final : public Traffic {
 public:
  StorageClient(const Plan& plan, engine::Engine& engine)
      : plan_(plan),
        settings_(plan.settings),
        context_(plan, *engine.devices()[0],
                 {.busy_qps = settings_.qps * (settings_.is_srd() ? 1 : settings_.targets()),
                  .buffer_size = 2 * slot_count(settings_) * settings_.size()}) {
    for (std::size_t core = 0; core < engine.cores().size(); ++core)
      workers_.push_back(
          {context_.completions(static_cast<CoreIndex>(core)), Random{plan.seed + core}});
  }

  void describe(PeerInfo& own) const override { own.targets = {context_.describe()}; }

  void connect(const PeerInfo& peer) override {
    targets_ = peer.targets;
    std::vector<client::RemoteQueuePair> all;
    for (const Target& target : targets_)
      std::ranges::copy(qps_of(target), std::back_inserter(all));
    if (targets_.size() != settings_.targets() ||
        std::ranges::any_of(targets_, [this](const Target& target) {
          return target.qps.size() != settings_.qps;
        })) {
      throw std::runtime_error("the peer has another number of targets");
    }
    context_.connect(std::span{all}.first(context_.busy().size()));
    share_out();
  }

  bool step(CoreIndex index, Tally& tally) override {
    Worker& worker = workers_[index];
    BurstTime now;
    for (; worker.started < worker.slots.size(); ++worker.started)
      write(worker, worker.started, now());
    for (ibv_wc completion{}; worker.completions.poll(1, &completion) > 0;) {
      require_success(completion);
      Slot& slot = worker.slots[completion.wr_id];
      ++tally.messages;
      tally.bytes += slot.size;
      tally.latency.add(now() - slot.posted_at);
      if (completion.opcode == IBV_WC_RDMA_WRITE) {
        post(slot, completion.wr_id, IBV_WR_RDMA_READ, now());
      } else {
        check(slot);
        tally.checked_bytes += slot.size;
        write(worker, completion.wr_id, now());
      }
    }
    return false;
  }

 private:
  /// A way is a queue pair and a target that it reaches.
  struct Way {
    client::QueuePair* qp;
    const Target* target;
    abi::SendEntry::Datagram destination;
  };
  struct Slot {
    std::size_t index;
    std::vector<Way> ways;
    std::uint64_t round = 0;
    const Way* way = nullptr;
    std::uint32_t offset = 0;  // It counts from the start of its extent.
    std::uint32_t size = 0;
    RealTime posted_at{};
  };
  struct alignas(abi::cache_line) Worker {
    client::CompletionPoller completions;
    Random random;
    std::vector<Slot> slots{};
    std::size_t started = 0;
  };

  /// A slot keeps to the queue pairs of one core. With RC, those may not reach every target.
  void share_out() {
    for (std::size_t lane = 0; lane < settings_.qps; ++lane) {
      std::map<std::uint32_t, std::vector<Way>> by_core;
      for (std::size_t at = 0; at < targets_.size(); ++at) {
        const Target& target = targets_[at];
        client::QueuePair& own =
            context_.busy()[(settings_.is_srd() ? 0 : at * settings_.qps) + lane];
        by_core[own.created().core].push_back(
            {&own, &target, client::destination_of({target.address.bytes, target.qps[lane]})});
      }
      auto core = by_core.begin();
      for (std::size_t count = 0; count < settings_.depth(); ++count) {
        workers_[core->first].slots.push_back({lane * settings_.depth() + count, core->second});
        if (++core == by_core.end()) core = by_core.begin();
      }
    }
  }

  std::size_t place_of(const Slot& slot, ibv_wr_opcode opcode) const {
    return (2 * slot.index + (opcode == IBV_WR_RDMA_READ ? 1 : 0)) * settings_.size();
  }
  std::span<std::uint8_t> buffer(const Slot& slot, ibv_wr_opcode opcode) const {
    return context_.buffers().bytes().subspan(place_of(slot, opcode), slot.size);
  }
  Pattern pattern(const Slot& slot) const { return {plan_.seed, slot.index, slot.round}; }

  /// Each power of two of blocks is as likely as the next.
  void write(Worker& worker, std::size_t id, RealTime now) {
    Slot& slot = worker.slots[id];
    const std::uint32_t extent = settings_.size() / storage_block;
    const std::uint32_t blocks =
        std::min(1U << worker.random.below(std::bit_width(std::bit_ceil(extent))), extent);
    ++slot.round;
    slot.way = &slot.ways[worker.random.below(slot.ways.size())];
    slot.size = blocks * storage_block;
    slot.offset = worker.random.below(extent - blocks + 1) * storage_block;
    pattern(slot).fill(buffer(slot, IBV_WR_RDMA_WRITE));
    post(slot, id, IBV_WR_RDMA_WRITE, now);
  }

  void post(Slot& slot, std::uint64_t id, ibv_wr_opcode opcode, RealTime now) {
    const auto& [qp, target, destination] = *slot.way;
    ibv_sge own = context_.sge(place_of(slot, opcode), slot.size);
    ibv_send_wr request{};
    request.wr_id = id;
    request.sg_list = &own;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {target->buffers + slot.index * settings_.size() + slot.offset, target->key};
    slot.posted_at = now;
    Context::post(*qp, destination, &request);
  }

  void check(const Slot& slot) const {
    if (pattern(slot).matches(buffer(slot, IBV_WR_RDMA_READ))) return;
    throw std::runtime_error(fmt::format("wrong data in {} blocks read back from {}",
                                         slot.size / storage_block,
                                         slot.way->target->address.to_string()));
  }

  const Plan& plan_;
  const Settings& settings_;
  Context context_;
  std::vector<Target> targets_;
  std::vector<Worker> workers_;
};

}  // namespace

std::unique_ptr<Traffic> create_storage_traffic(const Plan& plan, engine::Engine& engine) {
  if (plan.side == Side::server) return std::make_unique<StorageTargets>(plan, engine);
  return std::make_unique<StorageClient>(plan, engine);
}

}  // namespace spindrift::perf
