#include "engine/srq.hpp"

#include "base/mistake.hpp"
#include "engine/ring_mirror.hpp"

namespace spindrift::engine {

Srq::Srq(const Parts& parts, const abi::CreateSrq& request)
    : device_(parts.device),
      memory_(parts.memory),
      pd_(transport::PdId{request.pd}),
      xrc_(parts.xrc),
      completions_(parts.completions),
      uses_{Use{&parts.pd}, Use{xrc_}, Use{completions_}, Use{&device_}},
      events_(parts.events, request.cookie),
      ring_(parts.ring, request.entries, request.max_sge),
      has_shadow_(parts.has_shadow) {
  ring_.publish_state(IBV_QPS_RTS);
}

void Srq::offer() {
  if (xrc_ != nullptr) number_ = xrc_->xrcd->add(*this, device_.core().random);
}

void Srq::withdraw() {
  if (xrc_ != nullptr) xrc_->xrcd->remove(number_);
}

bool Srq::take(transport::WorkRequest& request) {
  if (!ring_.take(request)) return false;
  ring_.release();
  if (has_shadow_) [[unlikely]]
    WorkMirror::of(ring_).note_change();
  if (limit_ > 0 && ring_.waiting() < limit_) {
    if (events_.raise(IBV_EVENT_SRQ_LIMIT_REACHED)) {
      limit_ = 0;
    } else {
      ++device_.core().allocation_failures;  // The limit stays armed for the next receive.
    }
  }
  return true;
}

void Srq::modify(const abi::ModifySrq& request, std::byte* ring) {
  const std::uint32_t limit = (request.mask & IBV_SRQ_LIMIT) != 0 ? request.limit : limit_;
  const std::uint32_t depth = ring != nullptr ? request.entries : ring_.capacity();
  if (limit > depth)
    fail_because(EINVAL, "srq_limit is ", limit, "; expected at most max_wr, which is ", depth);
  if (ring != nullptr && !ring_.move_to(ring, request.entries)) {
    fail_because(EINVAL, "max_wr is ", request.entries, ", and ", ring_.waiting(),
                 " receives are posted; ask for at least that many");
  }
  limit_ = limit;
}

}  // namespace spindrift::engine
