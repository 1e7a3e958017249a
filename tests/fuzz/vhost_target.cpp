// Any vhost-user messages from a hypervisor, and anything in its guest's virtqueues.
#include <algorithm>
#include <cstring>

#include "fuzz/mock_qemu.hpp"
#include "fuzz/targets.hpp"

namespace spindrift::fuzz {
namespace {

class WildHypervisor : NonMovable {
 public:
  explicit WildHypervisor(Input input) : script_(input) {}

  void run() {
    guest_->start_agent();
    guest_->qemu.map(MockGuest::window, MockGuest::spare, 16 * MockQemu::page);
    try {
      for (int step = 0; step < 100 && script_.has_more(); ++step) {
        act();
        card_.serve();
      }
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the card has hung up
    }
    guest_.reset();
    card_.serve();
    guest_.emplace(card_);
    guest_->start_agent();
    property::expect(guest_->agent->send(std::as_bytes(std::span{"next"})), "no next guest");
    guest_->run();
    property::expect(card_.heard.messages.size() == 1, "the next guest is not heard alone");
  }

 private:
  std::uint64_t number() {
    const std::uint64_t small = script_.byte();
    switch (script_.below(8)) {
      case 0: return MockGuest::rings + small * 8;
      case 1: return MockGuest::window + small * 512;
      case 2: return MockQemu::own_address + small * MockQemu::page;
      case 3: return std::uint64_t{1} << small % 64;
      case 4: return ~small;
      default: return small;
    }
  }

  void act() {
    MockQemu& qemu = guest_->qemu;
    pci::Function& function = *card_.function;
    const std::vector<std::byte> message(script_.byte() * std::size_t{16});
    switch (script_.below(12)) {
      case 0: return send_anything();
      case 1: {
        const std::uint64_t value = number();
        const std::size_t size = std::size_t{1} << script_.below(4);
        std::memcpy(&qemu.memory()[script_.below(2048)], &value, size);
        return qemu.notify();
      }
      case 2: guest_->agent->send(message); return;
      case 3: function.mailbox().send(message); return;
      case 4: return function.import({number(), number()}, script_.below(2) == 0);
      case 5: return copy();
      case 6: return qemu.end_miss(script_.below(2) == 0);
      case 7: {
        // A reply that the script has asked for earlier may be taken for this one's.
        if (const auto miss = qemu.take_miss())
          qemu.update(miss->address, number(), script_.below(2) == 0 ? MockQemu::page : number());
        return;
      }
      case 8: return qemu.is_started() ? qemu.pause() : qemu.resume();
      case 9:
        qemu.begin_invalidation(number(), number());
        qemu.await_reply();
        return;
      default: return guest_->run();
    }
  }

  void send_anything() {
    const auto request = static_cast<vhost::Request>(script_.below(36));
    std::vector<std::uint64_t> words(script_.below(7));
    std::ranges::generate(words, [&] { return number(); });
    const os::Descriptor alarm = os::create_alarm();
    std::vector<int> descriptors(script_.below(3));
    for (int& each : descriptors)
      each = script_.below(2) == 0 ? alarm.get() : guest_->qemu.memory_file.get();
    vhost::send_bytes(guest_->qemu.socket, request, script_.byte() & vhost::Header::needs_reply,
                      std::as_bytes(std::span{words}), descriptors);
    while (guest_->qemu.reply()) {
    }
  }

  void copy() {
    std::vector<std::byte> local(1 + script_.number(2));
    memory::CopyEngine& engine = card_.function->copy_engine();
    const auto verdict =
        engine.submit({number(), local.data(), static_cast<std::uint32_t>(local.size()),
                       static_cast<memory::Transfer::Direction>(script_.below(2))});
    property::expect(
        engine.poll().count == (verdict == memory::CopyEngine::Verdict::accepted ? 1U : 0U),
        "a transfer is miscounted");
  }

  Script script_;
  MockCard card_;
  std::optional<MockGuest> guest_{std::in_place, card_};
};

}  // namespace

void vhost_messages(Input input) { WildHypervisor{input}.run(); }

}  // namespace spindrift::fuzz
