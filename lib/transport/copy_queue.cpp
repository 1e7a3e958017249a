#include "transport/copy_queue.hpp"

#include <cassert>
#include <utility>

namespace spindrift::transport {

using Stop = CopyProgress::Stop;

/// The job is copied field by field: each has just been stored, and a wider load would stall.
void CopyQueue::submit(CopyJob&& job, Memory* memory, std::span<const Copy> copies) {
  assert(job.listener != nullptr && (memory != nullptr || copies.empty()));
  Entry& entry = jobs_.emplace_back();
  entry.job.listener = job.listener;
  entry.job.kind = job.kind;
  entry.job.packet = std::move(job.packet);
  entry.job.request = job.request;
  entry.job.psn = job.psn;
  if (job.sends()) {
    entry.job.charge = job.charge;
    entry.job.run = job.run;
    entry.job.start = job.start;
  }
  entry.memory = memory;
  entry.copies = copies.size();
  for (const Copy& copy : copies)
    copies_.emplace_back(copy.target(), copy.local, copy.length, copy.kind, copy.sum, copy.word);
}

void CopyQueue::keep(std::span<const wire::Packet> buffers) {
  assert(!jobs_.empty());
  for (const wire::Packet& buffer : buffers) {
    kept_.push_back(buffer);
    ++jobs_.back().kept;
  }
}

CopyQueue::Batch CopyQueue::next_batch() const {
  Batch batch;
  for (const Entry& entry : jobs_) {
    if (entry.copies == 0) continue;
    if (batch.memory != nullptr && entry.memory != batch.memory) break;
    batch = {entry.memory, batch.copies + entry.copies};
  }
  return batch;
}

std::size_t CopyQueue::run(Urgency urgency) {
  std::size_t reported = 0;
  while (!jobs_.empty()) {
    const Batch batch = next_batch();
    const CopyProgress progress =
        batch.memory != nullptr
            ? batch.memory->copy(std::span{copies_}.first(batch.copies), urgency)
            : CopyProgress{};
    assert(progress.finished <= batch.copies);
    reported += report(progress.finished);
    if (progress.stop != Stop::none) {
      // What follows a failed store must not land, least of all the byte that announces it.
      cancel(*jobs_.front().job.listener);
      jobs_.front().outcome =
          progress.stop == Stop::gone ? CopyOutcome::gone : CopyOutcome::faulted;
    } else if (progress.finished < batch.copies) {
      break;
    }
  }
  return reported;
}

std::size_t CopyQueue::report(std::size_t finished_copies) {
  copies_.erase(copies_.begin(), copies_.begin() + static_cast<std::ptrdiff_t>(finished_copies));
  [[maybe_unused]] const std::size_t submitted = jobs_.size();
  auto entry = jobs_.begin();
  for (; entry != jobs_.end() && entry->copies <= finished_copies; ++entry) {
    finished_copies -= entry->copies;
    entry->job.listener->on_copied(entry->job, entry->outcome);
    assert(jobs_.size() == submitted);  // A listener that submitted could move the entries.
    for (; entry->kept > 0; --entry->kept) kept_.pop_front();
  }
  if (entry != jobs_.end()) entry->copies -= finished_copies;
  const auto count = static_cast<std::size_t>(entry - jobs_.begin());
  jobs_.erase(jobs_.begin(), entry);
  return count;
}

void CopyQueue::cancel(const CopyListener& listener) {
  const bool is_all = !listener.has_independent_jobs();
  std::size_t read = 0;
  std::size_t kept = 0;
  for (Entry& entry : jobs_) {
    if (entry.job.listener == &listener && (is_all || &entry == &jobs_.front())) {
      read += std::exchange(entry.copies, 0);
      entry.outcome = CopyOutcome::cancelled;
    }
    for (std::size_t count = 0; count < entry.copies; ++count) copies_[kept++] = copies_[read++];
  }
  copies_.resize(kept);
}

}  // namespace spindrift::transport
