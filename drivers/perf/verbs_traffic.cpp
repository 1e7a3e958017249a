// These modes use the transport. A core runs a burst of the engine, and then plays the
// application for its own queue pairs. It takes all completions before the next burst, so no
// buffer is overwritten before it has been checked.
#include <algorithm>

#include "base/ring_deque.hpp"
#include "perf/context.hpp"
#include "perf/pattern.hpp"

namespace spindrift::perf {
namespace {

constexpr std::size_t max_list = 32;
constexpr std::uint32_t max_inline = 256;

/// A slot has one message at a time, with a buffer at both ends. Its messages' numbers are a depth
/// apart, so with RC, which completes in order, they simply count up.
struct Slot {
  std::uint64_t next_sent;
  std::uint64_t next_received;
  RealTime posted_at{};
};

/// A stream is the state of one busy queue pair.
struct alignas(abi::cache_line) Stream {
  client::QueuePair* qp;
  std::uint64_t index;
  abi::SendEntry::Datagram destination{};
  std::vector<Slot> slots{};
  RingDeque<std::uint32_t> free_slots{};
  std::uint64_t posted = 0;
  std::uint64_t receives_posted = 0;
  std::uint64_t received = 0;
  RealTime last_posted_at{};
  bool is_due = true;
};

constexpr std::uint64_t request_id(const Stream& stream, std::uint32_t slot) {
  return stream.index << 32 | slot;
}

struct alignas(abi::cache_line) Worker {
  client::CompletionPoller completions;
  std::vector<Stream*> due{};  // Their queues are to be filled up.
};

/// A buffer is a request's own, or the target of the peer's requests.
enum class Use : std::uint8_t { own, target };

ibv_wr_opcode opcode_for(const Settings& settings) {
  switch (settings.mode) {
    // The immediate tells the target when to look.
    case Mode::write: return settings.checks_data ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    case Mode::read: return IBV_WR_RDMA_READ;
    case Mode::atomic: return IBV_WR_ATOMIC_FETCH_AND_ADD;
    // Here it tells which slot's it is, which SRD's order does not.
    default: return settings.checks_data && settings.is_srd() ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  }
}

class VerbsTraffic final : public Traffic {
 public:
  VerbsTraffic(const Plan& plan, engine::Engine& engine)
      : plan_(plan),
        settings_(plan.settings),
        opcode_(opcode_for(settings_)),
        size_(settings_.size()),
        depth_(settings_.depth()),
        stride_(client::in_whole_lines(size_)),
        is_inline_(size_ <= max_inline && carries_data()),
        context_(plan, *engine.devices()[0],
                 {settings_.qps, settings_.idle_qps, is_inline_ ? size_ : 0,
                  2 * stride_ * settings_.buffers_each_way() * settings_.qps}) {
    for (std::size_t core = 0; core < engine.cores().size(); ++core) {
      workers_.push_back({context_.completions(static_cast<CoreIndex>(core))});
    }
    for (client::QueuePair& qp : context_.busy()) {
      Stream& stream = streams_.emplace_back(Stream{&qp, streams_.size()});
      for (std::uint32_t slot = 0; slot < depth_; ++slot) {
        stream.slots.push_back({slot, slot});
        stream.free_slots.push_back(slot);
      }
    }
    for (Stream& stream : streams_) {
      workers_[stream.qp->created().core].due.push_back(&stream);
      for (std::uint32_t slot = 0;
           settings_.mode == Mode::read && slot < settings_.buffers_each_way(); ++slot) {
        pattern(stream, slot).fill(buffer(stream, Use::target, slot));
      }
    }
  }

  void describe(PeerInfo& own) const override { own.targets = {context_.describe()}; }

  void connect(const PeerInfo& peer) override {
    const Target& target = peer.targets.front();
    const auto qps = qps_of(target);
    context_.connect(qps);
    peer_buffers_ = target.buffers;
    peer_key_ = target.key;
    for (Stream& stream : streams_) {
      stream.destination = client::destination_of(qps[stream.index]);
      post_receives(stream);
    }
  }

  bool step(CoreIndex index, Tally& tally) override {
    Worker& worker = workers_[index];
    BurstTime now;
    std::array<ibv_wc, max_list> completions;
    while (const int count = worker.completions.poll(completions.size(), completions.data())) {
      for (const ibv_wc& completion : std::span{completions}.first(count)) {
        Stream& stream = streams_[completion.wr_id >> 32];
        on_completion(stream, completion, now(), tally);
        if (!std::exchange(stream.is_due, true)) worker.due.push_back(&stream);
      }
    }
    for (Stream* stream : worker.due) {
      stream->is_due = false;
      post_receives(*stream);
      post_requests(*stream, now());
    }
    worker.due.clear();
    return false;
  }

 private:
  std::size_t offset_of(const Stream& stream, Use use, std::uint64_t message) const {
    const std::size_t first = 2 * stream.index + static_cast<unsigned>(use);
    return stride_ * (settings_.checks_data ? first * depth_ + message % depth_ : first);
  }
  std::span<std::uint8_t> buffer(const Stream& stream, Use use, std::uint64_t message) const {
    return context_.buffers().bytes().subspan(offset_of(stream, use, message), size_);
  }
  ibv_sge sge(const Stream& stream, Use use, std::uint64_t message) const {
    return context_.sge(offset_of(stream, use, message), size_);
  }
  Pattern pattern(const Stream& stream, std::uint64_t message) const {
    return {plan_.seed, stream.index, message};
  }
  bool carries_data() const {
    return settings_.mode != Mode::read && settings_.mode != Mode::atomic;
  }

  /// Returns how many requests the stream may have posted by now.
  std::uint64_t allowed(const Stream& stream) const {
    const std::uint64_t room = stream.posted + stream.free_slots.size();
    if (settings_.mode != Mode::latency) return plan_.initiates() ? room : 0;
    return std::min(room, stream.received + (plan_.initiates() ? 1 : 0));
  }

  void post_requests(Stream& stream, RealTime now) {
    std::array<ibv_send_wr, max_list> list;
    std::array<ibv_sge, max_list> sges;
    while (const std::size_t count = std::min(allowed(stream) - stream.posted, max_list)) {
      for (std::size_t at = 0; at < count; ++at, ++stream.posted) {
        const std::uint32_t slot = stream.free_slots.pop_front();
        sges[at] = sge(stream, Use::own, slot);
        fill_in(list[at], stream, slot, sges[at]);
        list[at].next = at + 1 < count ? &list[at + 1] : nullptr;
        stream.slots[slot].posted_at = stream.last_posted_at = now;
        if (settings_.checks_data && carries_data()) {
          pattern(stream, stream.slots[slot].next_sent).fill(buffer(stream, Use::own, slot));
        }
      }
      Context::post(*stream.qp, stream.destination, list.data());
    }
  }

  void fill_in(ibv_send_wr& request, const Stream& stream, std::uint32_t slot, ibv_sge& own) const {
    request.wr_id = request_id(stream, slot);
    request.sg_list = &own;
    request.num_sge = 1;
    request.opcode = opcode_;
    request.send_flags = IBV_SEND_SIGNALED | (is_inline_ ? IBV_SEND_INLINE : 0);
    request.imm_data = htobe32(slot);
    request.qp_type.xrc.remote_srqn = 0;
    if (settings_.mode == Mode::atomic) {
      request.wr.atomic = {peer_buffers_ + offset_of(stream, Use::target, 0), 1, 0, peer_key_};
    } else {
      request.wr.rdma = {peer_buffers_ + offset_of(stream, Use::target, slot), peer_key_};
    }
  }

  void post_receives(Stream& stream) {
    if (!carries_data() || opcode_ == IBV_WR_RDMA_WRITE) return;
    std::array<ibv_recv_wr, max_list> list;
    std::array<ibv_sge, max_list> sges;
    while (const std::size_t count =
               std::min(stream.received + depth_ - stream.receives_posted, max_list)) {
      for (std::size_t at = 0; at < count; ++at) {
        sges[at] = sge(stream, Use::target, stream.receives_posted++);
        list[at] = {request_id(stream, 0), at + 1 < count ? &list[at + 1] : nullptr, &sges[at], 1};
      }
      Context::post(*stream.qp, list.data());
    }
  }

  void on_completion(Stream& stream, const ibv_wc& completion, RealTime now, Tally& tally) const {
    require_success(completion);
    if ((completion.opcode & IBV_WC_RECV) != 0) return on_receive(stream, completion, now, tally);
    const std::uint32_t index =
        stream.free_slots.push_back(static_cast<std::uint32_t>(completion.wr_id));
    Slot& slot = stream.slots[index];
    const std::uint64_t message = std::exchange(slot.next_sent, slot.next_sent + depth_);
    if (settings_.checks_data && !carries_data())
      count_checked(stream, message,
                    completion.byte_len == size_ && has_right_result(stream, message), tally);
    ++tally.messages;
    tally.bytes += size_;
    if (settings_.mode != Mode::latency) tally.latency.add(now - slot.posted_at);
  }

  void on_receive(Stream& stream, const ibv_wc& completion, RealTime now, Tally& tally) const {
    const std::uint64_t receive = stream.received++;
    if (settings_.mode == Mode::latency) tally.latency.add((now - stream.last_posted_at) / 2);
    if (!settings_.checks_data) return;
    Slot& slot =
        stream.slots[(settings_.is_srd() ? be32toh(completion.imm_data) : receive) % depth_];
    const std::uint64_t message = std::exchange(slot.next_received, slot.next_received + depth_);
    const auto bytes =
        buffer(stream, Use::target, settings_.mode == Mode::write ? message : receive);
    count_checked(stream, message,
                  completion.byte_len == size_ && pattern(stream, message).matches(bytes), tally);
  }

  void count_checked(const Stream& stream, std::uint64_t message, bool is_right,
                     Tally& tally) const {
    if (!is_right) {
      throw std::runtime_error(
          fmt::format("wrong data in message {} of queue pair {}", message, stream.index));
    }
    tally.checked_bytes += size_;
  }

  bool has_right_result(const Stream& stream, std::uint64_t message) const {
    const auto result = buffer(stream, Use::own, message);
    const bool is_right = settings_.mode == Mode::atomic
                              ? std::memcmp(result.data(), &message, sizeof message) == 0
                              : pattern(stream, message % depth_).matches(result);
    std::ranges::fill(result, 0xff);  // The next READ into it is of the same bytes.
    return is_right;
  }

  const Plan& plan_;
  const Settings& settings_;
  ibv_wr_opcode opcode_;
  std::uint32_t size_;
  std::uint32_t depth_;
  std::size_t stride_;
  bool is_inline_;
  Context context_;
  std::vector<Worker> workers_;
  std::vector<Stream> streams_;
  std::uint64_t peer_buffers_ = 0;
  std::uint32_t peer_key_ = 0;
};

}  // namespace

std::unique_ptr<Traffic> create_verbs_traffic(const Plan& plan, engine::Engine& engine) {
  return std::make_unique<VerbsTraffic>(plan, engine);
}

}  // namespace spindrift::perf
