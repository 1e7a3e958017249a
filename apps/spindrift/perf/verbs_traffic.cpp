// The modes that use the transport. A core runs a burst of the engine, and then plays the
// application for its own queue pairs. It takes all completions before the next burst, so no
// buffer is overwritten before it has been checked.
#include <algorithm>

#include "perf/adapter.hpp"
#include "perf/pattern.hpp"

namespace spindrift::app::perf {
namespace {

constexpr std::size_t longest_list = 32;

/// One busy queue pair. Message n uses buffer n, modulo their number, at both ends.
struct alignas(queue::cache_line) Stream {
  Adapter::QueuePair* queue_pair;
  std::uint64_t index;
  std::vector<Instant> posted_at;
  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  std::uint64_t receives_posted = 0;
  std::uint64_t received = 0;
  bool is_due = true;

  Instant& time_of(std::uint64_t message) { return posted_at[message & (posted_at.size() - 1)]; }
};

struct alignas(queue::cache_line) Worker {
  queue::CompletionPoller completions;
  std::vector<Stream*> due{};  // to have their queues filled up
};

/// A request's buffer, and where the peer's requests land or read.
enum class Use : std::uint8_t { own, target };

ibv_wr_opcode opcode_for(const Settings& settings) {
  switch (settings.mode) {
    // The immediate tells the target when to look.
    case Mode::write: return settings.checks_data ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    case Mode::read: return IBV_WR_RDMA_READ;
    case Mode::atomic: return IBV_WR_ATOMIC_FETCH_AND_ADD;
    default: return IBV_WR_SEND;
  }
}

class VerbsTraffic final : public Traffic {
 public:
  VerbsTraffic(const Plan& plan, std::span<engine::Clock* const> clocks)
      : plan_(plan),
        settings_(plan.settings),
        opcode_(opcode_for(settings_)),
        size_(settings_.size()),
        depth_(settings_.depth()),
        stride_((std::size_t{size_} + queue::cache_line - 1) / queue::cache_line *
                queue::cache_line),
        buffers_(2 * stride_ * settings_.buffers_each_way() * settings_.queue_pairs),
        adapter_(plan, clocks, buffers_) {
    for (std::size_t core = 0; core < clocks.size(); ++core) {
      workers_.push_back({adapter_.completions(static_cast<CoreIndex>(core))});
    }
    for (Adapter::QueuePair& queue_pair : adapter_.busy()) {
      streams_.push_back(
          {&queue_pair, streams_.size(), std::vector<Instant>(std::bit_ceil(depth_))});
    }
    for (Stream& stream : streams_) {
      workers_[stream.queue_pair->created.core].due.push_back(&stream);
      for (std::uint32_t slot = 0;
           settings_.mode == Mode::read && slot < settings_.buffers_each_way(); ++slot) {
        pattern(stream, slot).fill(buffer(stream, Use::target, slot));
      }
    }
  }

  void describe(Card& own) const override {
    adapter_.describe(own);
    own.buffers = buffers_.address();
  }

  void connect(const Card& peer) override {
    adapter_.connect(peer);
    peer_buffers_ = peer.buffers;
    peer_key_ = peer.key;
    for (Stream& stream : streams_) post_receives(stream);
  }

  Burst burst(CoreIndex index, Tally& tally) override {
    engine::Core& core = adapter_.core(index);
    Worker& worker = workers_[index];
    const bool worked = core.poll();
    std::array<ibv_wc, longest_list> completions;
    while (const int count = worker.completions.poll(completions.size(), completions.data())) {
      for (const ibv_wc& completion : std::span{completions}.first(count)) {
        Stream& stream = streams_[completion.wr_id];
        on_completion(stream, completion, core.now, tally);
        if (!std::exchange(stream.is_due, true)) worker.due.push_back(&stream);
      }
    }
    for (Stream* stream : worker.due) {
      stream->is_due = false;
      post_receives(*stream);
      post_requests(*stream, core.now);
    }
    worker.due.clear();
    return {worked, core.now};
  }

  void complete(CoreIndex core, Tally& tally) const override {
    engine::DeviceSlice& slice = adapter_.slice(core);
    const engine::PortCounters& port = slice.port_counters();
    const transport::Counters& transport = slice.transport_counters();
    tally.packets = transport.rc_sent - transport.rc_resent;
    tally.resends = transport.rc_resent + slice.endpoint().counters().resent;
    tally.line_bytes = port.rx_bytes + port.rx_packets * wire::ethernet_framing;
  }

 private:
  std::size_t offset_of(const Stream& stream, Use use, std::uint64_t message) const {
    const std::size_t first = 2 * stream.index + static_cast<unsigned>(use);
    return stride_ * (settings_.checks_data ? first * depth_ + message % depth_ : first);
  }
  std::span<std::uint8_t> buffer(const Stream& stream, Use use, std::uint64_t message) const {
    return buffers_.bytes().subspan(offset_of(stream, use, message), size_);
  }
  ibv_sge range(const Stream& stream, Use use, std::uint64_t message) const {
    return {buffers_.address() + offset_of(stream, use, message), size_, adapter_.key()};
  }
  Pattern pattern(const Stream& stream, std::uint64_t message) const {
    return {plan_.seed, stream.index, message};
  }
  bool carries_data() const {
    return settings_.mode != Mode::read && settings_.mode != Mode::atomic;
  }

  /// How many requests the stream may have posted by now.
  std::uint64_t allowed(const Stream& stream) const {
    const std::uint64_t room = stream.completed + depth_;
    if (settings_.mode != Mode::latency) return plan_.initiates() ? room : 0;
    return std::min(room, stream.received + (plan_.initiates() ? 1 : 0));
  }

  void post_requests(Stream& stream, Instant now) {
    std::array<ibv_send_wr, longest_list> list;
    std::array<ibv_sge, longest_list> ranges;
    while (const std::size_t count = std::min(allowed(stream) - stream.posted, longest_list)) {
      for (std::size_t at = 0; at < count; ++at, ++stream.posted) {
        ranges[at] = range(stream, Use::own, stream.posted);
        fill_in(list[at], stream, ranges[at]);
        list[at].next = at + 1 < count ? &list[at + 1] : nullptr;
        stream.time_of(stream.posted) = now;
        if (settings_.checks_data && carries_data()) {
          pattern(stream, stream.posted).fill(buffer(stream, Use::own, stream.posted));
        }
      }
      adapter_.post(*stream.queue_pair, list.data());
    }
  }

  void fill_in(ibv_send_wr& request, const Stream& stream, ibv_sge& own) const {
    request.wr_id = stream.index;
    request.sg_list = &own;
    request.num_sge = 1;
    request.opcode = opcode_;
    request.send_flags = IBV_SEND_SIGNALED | (adapter_.carries_inline() ? IBV_SEND_INLINE : 0);
    request.imm_data = request.qp_type.xrc.remote_srqn = 0;
    if (settings_.mode == Mode::atomic) {
      request.wr.atomic = {peer_buffers_ + offset_of(stream, Use::target, 0), 1, 0, peer_key_};
    } else {
      request.wr.rdma = {peer_buffers_ + offset_of(stream, Use::target, stream.posted), peer_key_};
    }
  }

  void post_receives(Stream& stream) {
    if (opcode_ != IBV_WR_SEND && opcode_ != IBV_WR_RDMA_WRITE_WITH_IMM) return;
    std::array<ibv_recv_wr, longest_list> list;
    std::array<ibv_sge, longest_list> ranges;
    while (const std::size_t count =
               std::min(stream.received + depth_ - stream.receives_posted, longest_list)) {
      for (std::size_t at = 0; at < count; ++at) {
        ranges[at] = range(stream, Use::target, stream.receives_posted++);
        list[at] = {stream.index, at + 1 < count ? &list[at + 1] : nullptr, &ranges[at], 1};
      }
      Adapter::post(*stream.queue_pair, list.data());
    }
  }

  void on_completion(Stream& stream, const ibv_wc& completion, Instant now, Tally& tally) const {
    if (completion.status == IBV_WC_RETRY_EXC_ERR) {
      throw std::runtime_error(
          "the peer's port does not answer; if the link cannot carry frames this large, lower "
          "--mtu");
    }
    if (completion.status != IBV_WC_SUCCESS) {
      throw std::runtime_error(fmt::format("a request failed with ibv_wc_status {}",
                                           static_cast<int>(completion.status)));
    }
    const bool is_receive = (completion.opcode & IBV_WC_RECV) != 0;
    const std::uint64_t message = is_receive ? stream.received++ : stream.completed++;
    if (settings_.checks_data && (is_receive || !carries_data())) {
      if (completion.byte_len != size_ || !has_right_data(stream, message)) {
        throw std::runtime_error(
            fmt::format("wrong data in message {} of queue pair {}", message, stream.index));
      }
      tally.checked_bytes += size_;
    }
    if (!is_receive) {
      ++tally.messages;
      tally.bytes += size_;
    }
    if (settings_.mode != Mode::latency) {
      if (!is_receive) tally.latency.add(now - stream.time_of(message));
    } else if (is_receive) {
      tally.latency.add((now - stream.time_of(message)) / 2);
    }
  }

  bool has_right_data(const Stream& stream, std::uint64_t message) const {
    if (carries_data())
      return pattern(stream, message).matches(buffer(stream, Use::target, message));
    const auto result = buffer(stream, Use::own, message);
    const bool is_right = settings_.mode == Mode::atomic
                              ? std::memcmp(result.data(), &message, sizeof message) == 0
                              : pattern(stream, message % depth_).matches(result);
    std::ranges::fill(result, 0xff);  // the next READ into it is of the same bytes
    return is_right;
  }

  const Plan& plan_;
  const Settings& settings_;
  ibv_wr_opcode opcode_;
  std::uint32_t size_;
  std::uint32_t depth_;
  std::size_t stride_;
  Buffers buffers_;
  Adapter adapter_;
  std::vector<Worker> workers_;
  std::vector<Stream> streams_;
  std::uint64_t peer_buffers_ = 0;
  std::uint32_t peer_key_ = 0;
};

}  // namespace

std::unique_ptr<Traffic> create_verbs_traffic(const Plan& plan,
                                              std::span<engine::Clock* const> clocks) {
  return std::make_unique<VerbsTraffic>(plan, clocks);
}

}  // namespace spindrift::app::perf
