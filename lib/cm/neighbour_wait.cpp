#include "cm/neighbour_wait.hpp"

#include <algorithm>

#include "base/allocation.hpp"

namespace spindrift::cm {
namespace {

/// The kernel stops asking after three tries, and has to be made to start again.
constexpr Duration look_interval = 250ms;
/// A program that gives no time at all still gets a neighbour that answers at once.
constexpr Duration min_neighbour_wait = 20ms;

}  // namespace

NeighbourWait::NeighbourWait(Context& context, Observer& observer, const Connection::Path& path,
                             Duration timeout)
    : Timer(context.timers),
      context_(context),
      observer_(observer),
      path_(path),
      deadline_(context.now + std::max(timeout, min_neighbour_wait)) {
  wake_by(std::min(deadline_, context.now + look_interval));
}

void NeighbourWait::on_timer(Instant now) {
  const auto look = [&] {
    const bool has_answered = path_.adapter->seek_neighbour(path_.ends);
    if (!has_answered && now < deadline_) return wake_by(std::min(deadline_, now + look_interval));
    if (!has_answered) path_.adapter->on_absent_neighbour(path_.ends);
    observer_.on_neighbour(path_, has_answered);
  };
  if (!try_allocating(context_.allocation_failures, look)) wake_by(now + allocation_retry);
}

}  // namespace spindrift::cm
