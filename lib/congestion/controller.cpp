#include "congestion/controller.hpp"

#include "congestion/dcqcn.hpp"
#include "congestion/nscc.hpp"

namespace spindrift::congestion {
namespace {

template <class T>
std::unique_ptr<Controller> create(const Link& link) {
  return std::make_unique<T>(link);
}

}  // namespace

const std::vector<Algorithm>& algorithms() {
  static const std::vector<Algorithm> known{{"nscc", create<Nscc>}, {"dcqcn", create<Dcqcn>}};
  return known;
}

Factory default_for_channels() { return create<Nscc>; }
Factory default_for_plain_peers() { return create<Dcqcn>; }

}  // namespace spindrift::congestion
