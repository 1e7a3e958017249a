#include "host/pci/relay.hpp"

#include <pthread.h>

#include "host/pci/courier.hpp"
#include "os/blocked_signals.hpp"
#include "os/scheduling.hpp"

namespace spindrift::pci {

Relay::Relay(control::Server& server, engine::Device& tenant, wire::CoreIndex core,
             std::unique_ptr<Function> function)
    : courier_(std::make_unique<Courier>(server, tenant, core, std::move(function))) {
  const os::BlockedSignals blocked;
  thread_ = std::jthread{[&courier = *courier_](const std::stop_token& stop) {
    ::pthread_setname_np(::pthread_self(), "relay");
    os::ask_for_prompt_wakeups();
    const std::stop_callback wake{stop, [&] { courier.wake(); }};
    while (!stop.stop_requested()) courier.serve({});
  }};
}

Relay::~Relay() = default;

std::size_t Relay::process_count() const { return courier_->host().process_count(); }

}  // namespace spindrift::pci
