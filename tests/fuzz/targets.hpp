// Each target reads its input as a script of things to do to a live engine. It throws
// std::logic_error if the engine breaks a promise, and leaves the rest to the sanitizers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace spindrift::fuzz {

using Input = std::span<const std::uint8_t>;

/// Gives zeros after its end.
class Script {
 public:
  explicit Script(Input input) : rest_(input) {}

  bool has_more() const { return !rest_.empty(); }
  std::uint8_t byte() { return has_more() ? std::exchange(rest_, rest_.subspan(1)).front() : 0; }
  std::uint32_t number(int bytes) {
    std::uint32_t value = 0;
    while (bytes-- > 0) value = value << 8 | byte();
    return value;
  }
  std::size_t below(std::size_t bound) { return number(bound > 256 ? 2 : 1) % bound; }

 private:
  Input rest_;
};

void plain_frames(Input input);
void channel_packets(Input input);
void handshake_packets(Input input);
void sealed_packets(Input input);
void cm_messages(Input input);
void shared_rings(Input input);
void control_socket(Input input);
void card_mailbox(Input input);
void vhost_messages(Input input);

struct Target {
  std::string_view name;
  void (*run)(Input);
};

/// The configuration has one too, which only the fuzzer's own program links.
inline constexpr std::array targets{
    Target{"frames", plain_frames},    Target{"channel", channel_packets},
    Target{"cm", cm_messages},         Target{"handshake", handshake_packets},
    Target{"sealed", sealed_packets},  Target{"rings", shared_rings},
    Target{"control", control_socket}, Target{"mailbox", card_mailbox},
    Target{"vhost", vhost_messages}};

}  // namespace spindrift::fuzz
