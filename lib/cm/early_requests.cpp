#include "cm/early_requests.hpp"

#include <algorithm>

#include "base/allocation.hpp"

namespace spindrift::cm {

EarlyRequests::List::iterator EarlyRequests::find(List& list, const Connection::Path& path,
                                                  std::uint32_t id) {
  return std::ranges::find_if(list, [&](const Waiting& each) {
    const auto& [its_path, message] = each.request;
    return message.local_id == id && its_path.adapter == path.adapter && its_path.ends == path.ends;
  });
}

bool EarlyRequests::hold(const Request& request) {
  const std::uint32_t id = request.message.local_id;
  if (find(waiting_, request.path, id) != waiting_.end()) return true;
  if (waiting_.size() == max_count || find(rejected_, request.path, id) != rejected_.end())
    return false;
  waiting_.push_back({request, context_.now + max_wait});
  wake_by(waiting_.front().deadline);
  return true;
}

bool EarlyRequests::withdraw(const Connection::Path& path, const wire::CmMessage& rejection) {
  const auto found = find(waiting_, path, rejection.local_id);
  if (found == waiting_.end() || !may_be_from(rejection, found->request.message)) return false;
  waiting_.erase(found);
  return true;
}

void EarlyRequests::offer(const std::function<bool(const Request&)>& take) {
  std::erase_if(waiting_, [&](const Waiting& each) { return take(each.request); });
}

/// A REQ that nobody listens for is rejected as an invalid service id (12.6.7.2).
void EarlyRequests::on_timer(Instant now) {
  constexpr Duration memory = 1s;
  for (; !waiting_.empty() && waiting_.front().deadline <= now; waiting_.pop_front()) {
    const Request& late = waiting_.front().request;
    try_allocating(context_.allocation_failures, [&] {
      turn_down(context_, late.path, late.message, reject_reason::no_listener);
      rejected_.push_back({late, now + memory});
    });
  }
  while (!rejected_.empty() && (rejected_.front().deadline <= now || rejected_.size() > max_count))
    rejected_.pop_front();
  for (const List* list : {&waiting_, &rejected_}) {
    if (!list->empty()) wake_by(list->front().deadline);
  }
}

}  // namespace spindrift::cm
