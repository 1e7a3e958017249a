#include "congestion/controller.hpp"

#include "congestion/nscc.hpp"

namespace spindrift::congestion {
namespace {

template <class T>
std::unique_ptr<Controller> create(const Link& link) {
  return std::make_unique<T>(link);
}

}  // namespace

const std::vector<Algorithm>& algorithms() {
  static const std::vector<Algorithm> known{{"nscc", create<Nscc>}};
  return known;
}

}  // namespace spindrift::congestion
