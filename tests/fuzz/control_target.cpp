// Any requests, with any descriptors, on the control socket.
#include "fuzz/served_engine.hpp"
#include "fuzz/targets.hpp"

namespace spindrift::fuzz {
namespace {

using Words = std::vector<std::uint32_t>;

/// These include an unknown one at each end.
constexpr std::size_t operations = static_cast<std::size_t>(abi::Operation::reload) + 2;

/// Most fields are small, and keys cannot be guessed.
std::uint32_t word_from(Script& script, const Words& handles) {
  const std::uint8_t value = script.byte();
  if (value < 0xc0) return value;
  if (value < 0xe0) return 1U << (value & 31);
  if (value < 0xf0) return handles[script.below(handles.size())];
  return value < 0xf8 ? abi::no_handle : script.number(4);
}

Words body_from(Script& script, const Words& handles) {
  Words words(script.below(4) == 3 ? script.below(140) : 100);
  for (std::size_t count = words.empty() ? 0 : script.below(16); count > 0; --count) {
    std::uint32_t& word = words[script.below(words.size())];
    word = word_from(script, handles);
  }
  return words;
}

/// Names and addresses cannot be guessed either.
void address_probes(Words& words) {
  const abi::SendProbes start{abi::device_name("served"), wire::IpAddress::v4(0x7f000002).bytes};
  std::memcpy(words.data(), &start, std::min(offsetof(abi::SendProbes, scope), 4 * words.size()));
}

}  // namespace

void control_socket(Input input) {
  Script script{input};
  ServedEngine engine;
  engine.connect();
  if (script.byte() != 0xff) engine.open_device();
  Words handles{0};
  for (int step = 0; step < 100 && script.has_more(); ++step) {
    const auto operation = static_cast<abi::Operation>(script.below(operations));
    Words words = body_from(script, handles);
    if (operation == abi::Operation::send_probes && !words.empty()) address_probes(words);
    std::vector<int> descriptors(script.below(3));
    for (int& each : descriptors) each = engine.files[script.below(engine.files.size())].get();
    const ServedEngine::Answer answer =
        engine.ask(operation, std::as_bytes(std::span{words}), descriptors);
    if (answer.error != 0) continue;
    for (const std::uint32_t word : abi::decode<std::array<std::uint32_t, 2>>(answer.body)) {
      if (word != 0) handles.push_back(word);
    }
  }
  engine.hang_up();
  engine.check_that_nothing_is_left();
}

}  // namespace spindrift::fuzz
