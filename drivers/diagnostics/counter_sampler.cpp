#include "diagnostics/counter_sampler.hpp"

#include <utility>

namespace spindrift::diagnostics {
namespace {

os::Descriptor counters_file(client::Connection& engine, const std::string& device) {
  try {
    engine.call(abi::MapCounters{abi::device_name(device)});
  } catch (const std::system_error& refusal) {
    explain_refusal(refusal, "--interval");
  }
  return engine.take_descriptor(0);
}

}  // namespace

CounterSampler::CounterSampler(client::Connection& engine, std::string device)
    : name_(std::move(device)), view_(counters_file(engine, name_)) {}

Json CounterSampler::changes() {
  const std::vector<std::uint64_t> before = std::exchange(values_, view_.read());
  Json changed = Json::object();
  for (std::size_t index = 0; index < values_.size(); ++index) {
    // An adapter's own counters may be cleared, and so may fall.
    if (values_[index] > before[index])
      changed[view_.names()[index]] = values_[index] - before[index];
  }
  return changed;
}

}  // namespace spindrift::diagnostics
