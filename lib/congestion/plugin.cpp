#include "congestion/plugin.hpp"

#include <array>
#include <cstddef>
#include <vector>

#include "base/bad_value.hpp"
#include "base/text.hpp"
#include "congestion/pipe.hpp"
#include "congestion/spindrift_cc.h"

namespace spindrift::congestion {
namespace {

/// A vector of max_align_t would be aligned as well, but its padding would not be zeroed.
struct alignas(std::max_align_t) Chunk {
  std::array<std::byte, alignof(std::max_align_t)> bytes{};
};
using Block = std::vector<Chunk>;

constexpr std::size_t max_block = 1 << 20;

Block zeroed_block(std::size_t size) { return Block(size / sizeof(Chunk) + 1); }
std::int64_t nanoseconds(Instant time) { return time.time_since_epoch().count(); }

class Plugged final : public Controller {
 public:
  Plugged(const spindrift_cc_algorithm& plugin, std::shared_ptr<const Block> parameters,
          const LineProfile& profile)
      : plugin_(plugin),
        parameters_(std::move(parameters)),
        state_(zeroed_block(plugin.state_size)),
        pipe_(profile) {
    const spindrift_cc_link given{profile.rate.bits_per_second(), profile.packet_size,
                                  pipe_.round_trip().count(), profile.weight};
    call(plugin_.start, &given, parameters_->data());
  }

  void on_acknowledgement(const Acknowledgement& ack) override {
    pipe_.measure(ack.round_trip);
    const spindrift_cc_ack given{nanoseconds(ack.now),       ack.bytes,
                                 ack.marked_bytes,           ack.in_flight,
                                 ack.round_trip.count(),     pipe_.round_trip().count(),
                                 ack.receiver_delay.count(), ack.window_limited ? 1 : 0};
    call(plugin_.on_ack, &given);
  }
  void on_loss(Bytes size, Instant now) override { call(plugin_.on_loss, size, nanoseconds(now)); }
  void on_timeout(Instant now) override { call(plugin_.on_timeout, nanoseconds(now)); }
  void on_congestion_notice(Instant now) override { call(plugin_.on_cnp, nanoseconds(now)); }
  void on_sent(Bytes size) override { call(plugin_.on_sent, size); }
  void on_time(Instant now) override { call(plugin_.on_time, nanoseconds(now)); }

  void on_telemetry(Hops hops, Instant now) override {
    std::array<spindrift_cc_hop, wire::max_hops> given{};
    std::ranges::transform(hops, given.begin(), [](const wire::Hop& hop) {
      return spindrift_cc_hop{
          hop.link.node, hop.link.port, hop.time.count(), hop.queue, hop.rate.bits_per_second(),
          hop.bytes_sent};
    });
    call(plugin_.on_telemetry, given.data(), hops.size(), nanoseconds(now));
  }

  // Whatever the plugin returns, the sender neither stops for good nor overflows a count.
  Bytes window() const override {
    return std::clamp<Bytes>(plugin_.limits(state_.data()).window_bytes, 1, Bytes{1} << 40);
  }
  std::optional<BitRate> pacing_rate() const override {
    const double rate = plugin_.limits(state_.data()).bits_per_second;
    if (rate > 0) return BitRate{std::clamp(rate, 1e4, 1e14)};
    return {};
  }

 private:
  void call(auto* function, auto... arguments) {
    if (function != nullptr) function(state_.data(), arguments...);
  }

  const spindrift_cc_algorithm& plugin_;
  std::shared_ptr<const Block> parameters_;
  Block state_;
  Pipe pipe_;
};

void check(const spindrift_cc_algorithm& plugin) {
  // The version is checked first, because another version's other fields may lie elsewhere.
  if (plugin.version != SPINDRIFT_CC_VERSION) {
    throw BadValue{"it is built for version " + std::to_string(plugin.version) + " of the header",
                   "version " + std::to_string(SPINDRIFT_CC_VERSION) + " of spindrift_cc.h"};
  }
  for (const auto& [field, is_set] : {std::pair{"name", plugin.name != nullptr},
                                      {"start", plugin.start != nullptr},
                                      {"on_ack", plugin.on_ack != nullptr},
                                      {"limits", plugin.limits != nullptr}}) {
    if (!is_set)
      throw BadValue{std::string{"its `"} + field + "` is null", "name, start, on_ack and limits"};
  }
  if (std::max(plugin.state_size, plugin.parameters_size) > max_block)
    throw BadValue{"it asks for too much memory", "state_size and parameters_size up to 1 MiB"};
}

}  // namespace

Algorithm adapt_plugin(const spindrift_cc_algorithm& plugin, const Arguments::List& arguments) {
  check(plugin);
  const auto parameters = std::make_shared<Block>(zeroed_block(plugin.parameters_size));
  for (const auto& [name, value] : arguments) {
    const char* expected =
        plugin.set_parameter != nullptr
            ? plugin.set_parameter(parameters->data(), name.c_str(), value.c_str())
            : "no parameter";
    if (expected != nullptr)
      throw BadValue{"it refuses " + quote(name) + " = " + quote(value), expected};
  }
  return {plugin.name,
          [&plugin, parameters](const LineProfile& profile) {
            return std::make_unique<Plugged>(plugin, parameters, profile);
          },
          plugin.on_telemetry != nullptr};
}

}  // namespace spindrift::congestion
