// Polling touches only shared memory, for as long as it finds something.
#include "provider/verbs/completion_queue.hpp"

#include "base/mistake.hpp"
#include "client/objects.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/domains.hpp"
#include "provider/verbs/operations.hpp"
#include "provider/verbs/timestamps.hpp"

namespace spindrift::verbs {
namespace {

constexpr std::uint64_t timestamp_flags =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

std::uint32_t checked(std::uint32_t entries) {
  if (entries == 0)
    fail_because(EINVAL, "cqe is 0; expected 1 to ", limits::completion_queue_depth);
  require(entries <= limits::completion_queue_depth, EINVAL);
  return entries;
}

bool has(const ibv_cq_init_attr_ex& wanted, std::uint32_t field) {
  return (wanted.comp_mask & field) != 0;
}

std::uint32_t flags_of(const ibv_cq_init_attr_ex& wanted) {
  return has(wanted, IBV_CQ_INIT_ATTR_MASK_FLAGS) ? wanted.flags : 0;
}

class CompletionQueue : public Object<ibv_cq_ex, CompletionQueue, ibv_cq> {
 public:
  static constexpr const char* noun = "completion queue";

  CompletionQueue(ibv_context* context, const ibv_cq_init_attr_ex& wanted)
      : Object(context),
        has_timestamps_((wanted.wc_flags & timestamp_flags) != 0),
        domain_(has(wanted, IBV_CQ_INIT_ATTR_MASK_PD) ? Domain::of(wanted.parent_domain).hold()
                                                      : nullptr),
        poll_mutex_((flags_of(wanted) & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0),
        cq_(new_rings(wanted.cqe)) {
    if (wanted.comp_vector != 0) {
      fail_because(EINVAL, "comp_vector is ", static_cast<int>(wanted.comp_vector),
                   "; expected 0, since num_comp_vectors is 1");
    }
    const abi::CreateCompletionQueue request{
        .cookie = reinterpret_cast<std::uintptr_t>(&exposed()),
        .channel =
            wanted.channel != nullptr ? context_.channel_handle(*wanted.channel) : abi::no_handle,
        .wants_timestamps = has_timestamps_ ? 1U : 0U};
    recovery_.exposed = ibv_cq_ex_to_cq(&exposed());
    recovery_.channel = wanted.channel != nullptr ? wanted.channel->fd : -1;
    recovery_.set_rings(cq_.memory(), wanted.cqe, context_.device().cores);
    cq_.create(context_, request);
    exposed().handle = cq_.handle();
    context_.flusher().add(recovery_);
    exposed().cqe = static_cast<int>(cq_.capacity());
  }

  DeadEngineFlusher::CompletionQueue& recovery() { return recovery_; }

  int poll(int max_count, ibv_wc* completions) {
    if (context_.is_inherited()) return -(errno = refuse_to_child("ibv_poll_cq"));
    int count = 0;
    context_.poll(spin_, [&] {
      const std::lock_guard lock{poll_mutex_};
      for (abi::CompletionEntry entry; count < max_count && take(entry); ++count)
        completions[count] = entry.completion;
      return count != 0;
    });
    for (int index = 0; index < count; ++index) context_.waiting().note_polled(completions[index]);
    return count;
  }

  // These serve ibv_start_poll and its kin.
  int start_poll() {
    if (context_.is_inherited()) return refuse_to_child("ibv_start_poll");
    const bool found = context_.poll(spin_, [this] {
      poll_mutex_.lock();
      if (next_poll() == 0) return true;
      end_poll();
      return false;
    });
    if (found) context_.waiting().note_polled(current_.completion);
    return found ? 0 : ENOENT;
  }
  int next_poll() {
    if (!take(current_)) return ENOENT;
    if (has_timestamps_) timestamps_.advance(current_.timestamp);
    exposed().status = current_.completion.status;
    exposed().wr_id = current_.completion.wr_id;
    return 0;
  }
  void end_poll() { poll_mutex_.unlock(); }
  const abi::CompletionEntry& current() const { return current_; }

  void remove_those_of(std::uint32_t qp) {
    const std::lock_guard lock{poll_mutex_};
    // A shared queue gets its slots back, and a queue pair that is reset gets all of its own.
    cq_.poller().remove_those_of(qp, [this](const abi::CompletionEntry& entry) {
      if ((entry.completion.opcode & IBV_WC_RECV) != 0) credits_.on_polled(entry);
    });
  }

  void add_credits(CreditIndex::Entry& entry) { credits_.add(entry); }

  void remove_credits(CreditIndex::Entry& entry) {
    const std::lock_guard lock{poll_mutex_};
    credits_.remove(entry);
  }

  Timestamps& timestamps() { return timestamps_; }

  int arm(bool solicited_only) {
    if (context_.is_inherited()) return refuse_to_child("ibv_req_notify_cq");
    const std::lock_guard lock{arm_mutex_};
    recovery_.is_owed_event.store(true, std::memory_order_relaxed);
    cq_.poller().arm(solicited_only);
    spin_.end();
    context_.expect_to_block();
    return 0;
  }

  void resize(std::uint32_t entries) {
    client::CompletionQueue fresh = new_rings(entries);
    const std::lock_guard polling{poll_mutex_};
    const std::lock_guard arming{arm_mutex_};
    const auto salvaging = context_.flusher().hold();
    cq_.resize(context_, std::move(fresh));
    recovery_.set_rings(cq_.memory(), entries, context_.device().cores);
    exposed().cqe = static_cast<int>(cq_.capacity());
  }

  void close() {
    ibv_cq_ex& cq = exposed();
    const abi::Destroyed read = context_.call_to_end(abi::DestroyCompletionQueue{cq.handle});
    DeadEngineFlusher& flusher = context_.flusher();
    require(!flusher.has_begun() || !flusher.is_in_use(recovery_), EBUSY);
    flusher.remove(recovery_);
    context_.discard_events(recovery_.channel);
    await_acknowledgements(cq, [&] {
      return cq.comp_events_completed >=
                 std::max(read.completion_events, recovery_.events_to_acknowledge) &&
             cq.async_events_completed >= read.async_events;
    });
  }

 private:
  client::CompletionQueue new_rings(std::uint32_t entries) {
    return {context_.arenas(), checked(entries), context_.device().cores};
  }

  /// The completion's slot is free before its request's is, so a new request finds room.
  bool take(abi::CompletionEntry& entry) {
    if (!(has_timestamps_ ? cq_.poller().take_earliest(entry) : cq_.poller().take(entry)))
      return false;
    credits_.on_polled(entry);
    return true;
  }

  bool has_timestamps_;
  Dependents::Hold domain_;
  OptionalMutex poll_mutex_;
  /// Arming has its own, because a program may arm between ibv_start_poll and ibv_end_poll.
  std::mutex arm_mutex_;
  client::CompletionQueue cq_;
  abi::CompletionEntry current_{};
  Spin spin_;
  Timestamps timestamps_;
  CreditIndex credits_;
  DeadEngineFlusher::CompletionQueue recovery_;
};

template <auto Field, class Result>
Result read_field(ibv_cq_ex* cq) {
  return CompletionQueue::of(cq).current().completion.*Field;
}

std::uint64_t read_timestamp(ibv_cq_ex* cq) {
  return CompletionQueue::of(cq).timestamps().monotonic();
}
std::uint64_t read_wall_clock(ibv_cq_ex* cq) {
  return CompletionQueue::of(cq).timestamps().wall_clock();
}

void add_polling_functions(ibv_cq_ex& cq) {
  cq.start_poll = [](ibv_cq_ex* polled, ibv_poll_cq_attr* options) {
    return options->comp_mask != 0 ? EINVAL : CompletionQueue::of(polled).start_poll();
  };
  cq.next_poll = [](ibv_cq_ex* polled) { return CompletionQueue::of(polled).next_poll(); };
  cq.end_poll = [](ibv_cq_ex* polled) { CompletionQueue::of(polled).end_poll(); };
  cq.read_opcode = read_field<&ibv_wc::opcode>;
  cq.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  cq.read_byte_len = read_field<&ibv_wc::byte_len>;
  cq.read_imm_data = read_field<&ibv_wc::imm_data>;
  cq.read_qp_num = read_field<&ibv_wc::qp_num>;
  cq.read_src_qp = read_field<&ibv_wc::src_qp>;
  cq.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  cq.read_slid = read_field<&ibv_wc::slid>;
  cq.read_sl = read_field<&ibv_wc::sl>;
  cq.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  cq.read_completion_ts = read_timestamp;
  cq.read_completion_wallclock_ns = read_wall_clock;
}

}  // namespace

DeadEngineFlusher::CompletionQueue& recovery_of(ibv_cq* cq) {
  return CompletionQueue::of(cq).recovery();
}

void require_completion_queue(ibv_context* context, ibv_cq* cq) {
  CompletionQueue::within(context, cq);
}

void add_credits(ibv_cq* cq, CreditIndex::Entry& entry) {
  CompletionQueue::of(cq).add_credits(entry);
}

void remove_credits(ibv_cq* cq, CreditIndex::Entry& entry) {
  CompletionQueue::of(cq).remove_credits(entry);
}

void remove_completions(const ibv_qp& qp) {
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    if (cq != nullptr) CompletionQueue::of(cq).remove_those_of(qp.qp_num);
  }
}

ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = static_cast<std::uint32_t>(entries);
  wanted.channel = channel;
  wanted.comp_vector = static_cast<std::uint32_t>(vector);
  return ibv_cq_ex_to_cq(create_cq_ex(context, &wanted));
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  return pointer_from("ibv_create_cq", [&] {
    const std::uint64_t times = context_of(context).device().is_on_card() ? 0 : timestamp_flags;
    require(
        (wanted->wc_flags & ~(IBV_WC_STANDARD_FLAGS | times)) == 0 &&
            (wanted->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) == 0 &&
            (flags_of(*wanted) & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0,
        EOPNOTSUPP);
    if (has(*wanted, IBV_CQ_INIT_ATTR_MASK_PD) &&
        !Domain::within(context, wanted->parent_domain).is_parent())
      fail_because(EINVAL,
                   "parent_domain is a plain domain; expected one from ibv_alloc_parent_domain");
    ibv_cq_ex* cq = CompletionQueue::create(context, *wanted);
    add_polling_functions(*cq);
    return cq;
  });
}

int poll_cq(ibv_cq* cq, int max_count, ibv_wc* completions) {
  return CompletionQueue::of(cq).poll(max_count, completions);
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  return CompletionQueue::of(cq).arm(solicited_only != 0);
}

int resize_cq(ibv_cq* cq, int entries) {
  return errno_of("ibv_resize_cq",
                  [&] { CompletionQueue::named(cq).resize(static_cast<std::uint32_t>(entries)); });
}

int destroy_cq(ibv_cq* cq) { return CompletionQueue::destroy("ibv_destroy_cq", cq); }

}  // namespace spindrift::verbs
