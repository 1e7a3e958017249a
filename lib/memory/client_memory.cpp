#include "memory/client_memory.hpp"

#include <algorithm>

namespace spindrift::memory {

using transport::CopyOutcome;
using Stop = AddressSpace::Progress::Stop;

void ClientMemory::submit(transport::CopyJob job, std::span<const Copy> copies) {
  jobs_.push_back({std::move(job), copies.size()});
  for (const Copy& copy : copies) copies_.push_back(copy);
}

bool ClientMemory::run() {
  std::size_t reported = 0;
  while (!jobs_.empty()) {
    if (gone_) cancel(nullptr);
    const auto progress = copies_.empty() ? AddressSpace::Progress{} : space_->copy(copies_);
    reported += report(progress.finished);
    if (progress.stop == Stop::none) break;
    if (progress.stop == Stop::gone) {
      gone_ = true;
    } else {
      // What follows a failed store must not land, least of all the byte that announces it.
      cancel(jobs_.front().job.listener);
      jobs_.front().outcome = CopyOutcome::faulted;
    }
  }
  return reported > 0;
}

void ClientMemory::drain() {
  while (!is_idle()) run();
}

std::size_t ClientMemory::report(std::size_t finished_copies) {
  copies_.erase(copies_.begin(), copies_.begin() + static_cast<std::ptrdiff_t>(finished_copies));
  auto entry = jobs_.begin();
  for (; entry != jobs_.end() && entry->copies <= finished_copies; ++entry) {
    finished_copies -= entry->copies;
    entry->job.listener->on_copied(entry->job, entry->outcome);
  }
  if (entry != jobs_.end()) entry->copies -= finished_copies;
  const auto count = static_cast<std::size_t>(entry - jobs_.begin());
  jobs_.erase(jobs_.begin(), entry);
  return count;
}

/// Of one listener, or of all.
void ClientMemory::cancel(const transport::CopyListener* listener) {
  std::size_t read = 0;
  std::size_t kept = 0;
  for (Entry& entry : jobs_) {
    if (listener == nullptr || entry.job.listener == listener) {
      read += std::exchange(entry.copies, 0);
      entry.outcome = CopyOutcome::cancelled;
    }
    for (std::size_t count = 0; count < entry.copies; ++count) copies_[kept++] = copies_[read++];
  }
  copies_.resize(kept);
}

}  // namespace spindrift::memory
