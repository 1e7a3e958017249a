#include "verbs/queues.hpp"

#include <sched.h>

#include <bit>

namespace spindrift::verbs {
namespace {

/// As the verbs require: no thread may be left holding an event for a destroyed object.
void await_acknowledgements(auto& object, auto&& all_acknowledged) {
  ::pthread_mutex_lock(&object.mutex);
  while (!all_acknowledged()) ::pthread_cond_wait(&object.cond, &object.mutex);
  ::pthread_mutex_unlock(&object.mutex);
}

ibv_qp_init_attr with_real_capacity(ibv_qp_init_attr wanted) {
  ibv_qp_cap& capacity = wanted.cap;
  capacity.max_send_wr = std::bit_ceil(capacity.max_send_wr);
  capacity.max_recv_wr = std::bit_ceil(capacity.max_recv_wr);
  capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
  capacity.max_recv_sge = std::max(capacity.max_recv_sge, 1U);
  return wanted;
}

}  // namespace

CompletionQueue::CompletionQueue(Context& context, std::uint32_t entries,
                                 const ibv_comp_channel* channel)
    : context_(context),
      ring_(context.arenas(), queue::completion_ring_shape(entries).bytes()),
      poller_(ring_.memory(), entries) {
  const queue::CreateCompletionQueue request{
      .ring = ring_.place(),
      .cookie = reinterpret_cast<std::uintptr_t>(exposed()),
      .entries = entries,
      .channel = channel != nullptr ? context.channel_handle(*channel) : queue::no_handle};
  exposed()->handle = context.call(request).handle;
  exposed()->cqe = static_cast<int>(queue::completion_ring_shape(entries).capacity);
}

int CompletionQueue::poll(int most, ibv_wc* completions) {
  std::unique_lock lock{mutex_};
  const int count = poller_.poll(most, completions);
  lock.unlock();
  // The engine, or the peer, may be waiting for this very core.
  if (count == 0) ::sched_yield();
  return count;
}

void CompletionQueue::close() {
  ibv_cq& cq = *exposed();
  const queue::Destroyed read = context_.call(queue::DestroyCompletionQueue{cq.handle});
  await_acknowledgements(cq, [&] {
    return cq.comp_events_completed >= read.completion_events &&
           cq.async_events_completed >= read.async_events;
  });
}

QueuePair::QueuePair(ibv_pd& domain, ibv_qp_init_attr& wanted)
    : context_(context_of(domain.context)),
      created_with_(with_real_capacity(wanted)),
      send_ring_(context_.arenas(), queue::send_ring_shape(created_with_.cap).bytes()),
      receive_ring_(context_.arenas(), queue::receive_ring_shape(created_with_.cap).bytes()),
      sends_(send_ring_.memory(), created_with_.cap),
      receives_(receive_ring_.memory(), created_with_.cap) {
  const auto created =
      context_.call(queue::CreateQueuePair{.send_ring = send_ring_.place(),
                                           .receive_ring = receive_ring_.place(),
                                           .cookie = reinterpret_cast<std::uintptr_t>(exposed()),
                                           .domain = domain.handle,
                                           .send_completions = wanted.send_cq->handle,
                                           .receive_completions = wanted.recv_cq->handle,
                                           .type = wanted.qp_type,
                                           .signal_all = wanted.sq_sig_all != 0 ? 1U : 0U,
                                           .capacity = created_with_.cap});
  ibv_qp& qp = *exposed();
  qp.context = domain.context;
  qp.qp_context = wanted.qp_context;
  qp.pd = &domain;
  qp.send_cq = wanted.send_cq;
  qp.recv_cq = wanted.recv_cq;
  qp.handle = created.handle;
  qp.qp_num = created.number;
  qp.state = IBV_QPS_RESET;
  qp.qp_type = wanted.qp_type;
  ::pthread_mutex_init(&qp.mutex, nullptr);
  ::pthread_cond_init(&qp.cond, nullptr);
  wanted.cap = created_with_.cap;
}

int QueuePair::finish(queue::Posted posted) {
  if (posted.needs_doorbell) context_.ring_doorbell(exposed()->handle);
  if (posted.error != 0) errno = posted.error;
  return posted.error;
}

int QueuePair::post(ibv_send_wr* list, ibv_send_wr** refused) {
  std::unique_lock lock{send_mutex_};
  const queue::Posted posted = sends_.post(list, refused);
  lock.unlock();
  return finish(posted);
}

int QueuePair::post(ibv_recv_wr* list, ibv_recv_wr** refused) {
  std::unique_lock lock{receive_mutex_};
  const queue::Posted posted = receives_.post(list, refused);
  lock.unlock();
  return finish(posted);
}

void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  context_.call(queue::ModifyQueuePair{exposed()->handle, mask, change});
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& created_with) {
  attributes = context_.call(queue::QueryQueuePair{exposed()->handle});
  attributes.cap = created_with_.cap;
  created_with = created_with_;
}

void QueuePair::close() {
  ibv_qp& qp = *exposed();
  const queue::Destroyed read = context_.call(queue::DestroyQueuePair{qp.handle});
  await_acknowledgements(qp, [&] { return qp.events_completed >= read.async_events; });
}

}  // namespace spindrift::verbs
