// Any messages in a card's mailbox, from a host that also scribbles, unmaps, stalls and reboots.
#include <cstring>

#include "abi/cm_abi.hpp"
#include "abi/doorbell_queue.hpp"
#include "client/connecting.hpp"
#include "fuzz/served_host.hpp"
#include "fuzz/targets.hpp"
#include "property/draws.hpp"

namespace spindrift::fuzz {
namespace {

namespace mailbox = abi::mailbox;
using mailbox::Kind;

class WildHost : NonMovable {
 public:
  explicit WildHost(Input input) : script_(input) { map(); }

  void run() {
    send(Kind::hello, 0, abi::Done{});
    for (int step = 0; step < 200 && script_.has_more(); ++step) {
      act();
      for (int turn = 0; turn < turns_; ++turn) take_turn();
    }
    // The next host must find nothing of this one, however that has left its memory.
    card_.mailboxes.reset();
    is_reading_ = true;
    take_turn();
    sent_ = replies_ = 0;
    host_.send({.kind = Kind::hello, .tag = ++sent_});
    for (int turn = 0; turn < 10'000 && replies_ == 0; ++turn) take_turn();
    property::expect(replies_ == 1, "the next host is not greeted");
    property::expect(card_.is_empty(), "something of the host's is left");
  }

 private:
  static constexpr std::uint64_t base = std::uint64_t{1} << 32;
  static constexpr std::uint64_t slot_size = 32 << 10;
  static constexpr std::size_t slots = 8;  // The first is for doorbells.

  void map() { card_.memory.map(base, memory_.bytes(), true); }
  abi::Place place() { return {0, base + script_.below(slots) * slot_size}; }
  std::uint32_t small() { return script_.byte() % 4U; }

  void take_turn() {
    card_.turn();
    if (!is_reading_) return;
    host_.receive();
    for (const RawHost::Message& each : std::exchange(host_.received, {})) {
      if (each.header.kind != Kind::reply) continue;
      property::expect(++replies_ <= sent_, "a reply to nothing");
      const auto word = abi::decode<std::uint32_t>(std::as_bytes(std::span{each.body}));
      if (each.header.error == 0 && word != 0) handles_.push_back(word);
    }
  }

  std::uint32_t word() {
    const std::uint8_t value = script_.byte();
    if (value < 0xc0) return value;
    if (value < 0xe0) return 1U << (value & 31);
    return value < 0xf0 ? handle() : script_.number(4);
  }
  std::uint32_t handle() { return handles_[script_.below(handles_.size())]; }

  /// Sends the body as it is, or with some words changed.
  void send(Kind kind, std::uint32_t subject, const auto& body) {
    std::vector<std::uint32_t> words((sizeof body + 3) / 4);
    if constexpr (!std::is_empty_v<std::remove_cvref_t<decltype(body)>>)
      std::memcpy(words.data(), &body, sizeof body);
    for (; changes_ > 0; --changes_) words[script_.below(words.size())] = word();
    if (host_.send({.kind = kind, .tag = sent_ + 1, .subject = subject},
                   std::as_bytes(std::span{words})))
      ++sent_;
  }
  template <class Request>
  void ask(const Request& request) {
    send(Kind::request, session_,
         abi::encode(abi::RequestHeader{.operation = Request::operation}, request));
  }

  void act() {
    const std::size_t action = script_.below(24);
    if (action < 12) return act_as_a_program(action);
    switch (action) {
      case 12: changes_ = 1 + small(); break;
      case 13: session_ = small(); break;
      case 14: turns_ = static_cast<int>(script_.below(16)); break;
      case 15: is_reading_ = !is_reading_; break;
      case 16: card_.memory.is_stuck = !card_.memory.is_stuck; return card_.kick();
      case 17: return script_.below(2) == 0 ? map() : card_.memory.unmap({0, UINT64_MAX});
      case 18: return scribble();
      case 19: card_.mailboxes.reset(); return host_.receive();
      case 20: return send_noise();
      case 21:
        changes_ = small();
        return send(static_cast<Kind>(script_.below(20)), session_, std::array<std::uint32_t, 8>{});
      case 22: {
        changes_ = small();
        const auto operation = static_cast<abi::Operation>(script_.below(42));
        return send(Kind::request, session_,
                    abi::encode(abi::RequestHeader{.operation = operation},
                                std::array<std::uint32_t, 40>{handle()}));
      }
      default: return command();
    }
  }

  void act_as_a_program(std::size_t action) {
    switch (action) {
      case 0: return send(Kind::open, session_, mailbox::Opening{base, 1, 1000, {'a'}});
      case 1: return ask(abi::AllocPd{});
      case 2: return ask(abi::CreateCompletionQueue{place(), 1, 16, small()});
      case 3: return ask(abi::RegisterRegion{0, 0xf, base, 0, slots * slot_size});
      case 4:
        return ask(abi::CreateQueuePair{.send_ring = place(),
                                        .receive_ring = place(),
                                        .type = IBV_QPT_RC + small(),
                                        .capacity = {8, 8, 1, 1, 0}});
      case 5:
        for (const auto& step : client::steps_to_rts(
                 small(), IBV_QPT_RC, {ServedHost::tenant_address().bytes, handle()}, {}))
          ask(step);
        return;
      case 6: return ask(abi::CreateSrq{.ring = place(), .entries = 8, .max_sge = 1});
      case 7: return send(Kind::open_xrcd, session_, mailbox::XrcdOpening{{1, 0}, small()});
      case 8: return send(Kind::end, session_, abi::Done{});
      case 9: return send(Kind::open_channel, 1 + small(), abi::Done{});
      case 10: return send(Kind::read_statistics, 0, mailbox::Listing{1, 1, small()});
      default: return ring();
    }
  }

  void command() {
    const auto number = static_cast<std::uint32_t>(script_.below(24));
    const rdma_ucm_create_id body{1, 0, RDMA_PS_TCP, IBV_QPT_RC, {}};
    changes_ = small();
    send(Kind::cm_command, 1 + small(),
         abi::decode<mailbox::ChannelCommand>(abi::encode(rdma_ucm_cmd_hdr{number, 0, 0}, body)));
  }

  void ring() {
    auto& queue = *reinterpret_cast<abi::DoorbellQueue*>(memory_.bytes().data());
    const std::uint32_t rung = queue.rung++;
    const abi::DoorbellRecord record{(rung + 1) & abi::DoorbellRecord::serial_mask,
                                     script_.byte() & 15U, small() & 3U, small() & 3U};
    queue.records[rung % abi::DoorbellQueue::capacity] = std::bit_cast<std::uint64_t>(record);
    card_.kick();
  }

  /// A ring's header and its first entries are near the start of its slot.
  void scribble() {
    const std::size_t slot = script_.below(slots);
    const std::size_t offset = 4 * script_.below(256);
    const std::uint32_t value = word();
    std::memcpy(&memory_.bytes()[slot * slot_size + offset], &value, sizeof value);
    card_.kick();
  }

  void send_noise() {
    std::vector<std::byte> noise(script_.below(2) == 0 ? script_.below(32)
                                                       : script_.below(pci::Mailbox::max_message));
    for (std::byte& each : std::span{noise}.first(std::min<std::size_t>(noise.size(), 24)))
      each = std::byte{script_.byte()};
    if (card_.mailboxes.host().send(noise)) ++sent_;
  }

  Script script_;
  os::Mapping memory_ = os::Mapping::anonymous(slots * slot_size);
  ServedHost card_;
  RawHost host_{card_.mailboxes.host()};
  std::vector<std::uint32_t> handles_{0};
  std::uint32_t session_ = 0;
  std::size_t changes_ = 0;
  int turns_ = 8;
  bool is_reading_ = true;
  std::uint32_t sent_ = 0;
  std::uint32_t replies_ = 0;
};

}  // namespace

void card_mailbox(Input input) { WildHost{input}.run(); }

}  // namespace spindrift::fuzz
