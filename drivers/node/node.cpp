#include "node/node.hpp"

#include "net/dpdk/eal.hpp"
#include "os/scheduling.hpp"

namespace spindrift::node {

Node::Node(Backend& backend)
    : backend_(backend), shape_(backend.shape()), runtime_(shape_.cores, shape_.limits) {
  backend.add_devices(runtime_);
  for (const auto& core : engine().cores()) {
    for (net::PortPoller* poller : backend.pollers())
      runtime_.loop(core->index).add_poller(*poller);
    // The CPUs are chosen now, since this thread may move to the spare ones before the cores start.
    cpus_.push_back(backend.cpus_for(core->index));
  }
}

const fabric::Counters* Node::fabric_counters() const {
  return backend_.fabric() != nullptr ? &backend_.fabric()->counters() : nullptr;
}

runtime::CoreRuntime::Threads Node::start() {
  return {runtime_, shape_.idle, [this](wire::CoreIndex core) {
            if (!cpus_[core].empty()) os::run_only_on(cpus_[core]);
            dpdk::Eal::adopt_thread();
          }};
}

}  // namespace spindrift::node
