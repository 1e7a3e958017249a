// These are a responder's resources (12.7.29): the READs and atomics that it has accepted. Each is
// answered in order, and is remembered afterwards for the sake of duplicates (9.7.5.1.4).
#pragma once

#include <array>
#include <cstdint>

#include "base/limits.hpp"
#include "transport/memory.hpp"

namespace spindrift::transport {

struct Response {
  enum class Stage : std::uint8_t {
    executing,  // An atomic has yet to give its result.
    answering,  // The first answer is being sent.
    repeating,  // A duplicate request is being answered.
    answered,
    cancelled,  // A refusal has ended the first answer.
    unused,
  };

  wire::Psn psn{};
  wire::Msn msn{};
  std::uint32_t packets = 0;
  wire::Operation request = wire::Operation::read;
  wire::Srqn srq{};
  Sge sge{};
  AtomicOperands atomic{};

  // These three describe the answer now being given, in bytes of the range.
  std::uint32_t start = 0;
  std::uint32_t cursor = 0;
  std::uint32_t stop = 0;
  std::uint32_t sent = 0;  // No answer has come further than this.
  Stage stage = Stage::unused;

  bool is_pending() const { return stage <= Stage::repeating; }
  /// Returns whether it has been answered in full at least once.
  bool was_answered() const { return stage == Stage::repeating || stage == Stage::answered; }
  bool owes_first_answer() const { return stage != Stage::unused && !was_answered(); }
  void give_up() {
    if (is_pending()) stage = was_answered() ? Stage::answered : Stage::cancelled;
  }
};

class ResponseQueue {
 public:
  /// Takes the place of the oldest. Gives none if that has not been answered yet.
  Response* add(const Response& response) {
    Response& slot = slots_[next_ % slots_.size()];
    if (slot.owes_first_answer()) return nullptr;
    ++next_;
    return &(slot = response);
  }

  /// Returns how many have been added, modulo 2^32.
  std::uint32_t count() const { return next_; }
  /// Returns whether the first so many have been answered.
  bool has_answered(std::uint32_t count) const {
    const Response& last = slots_[(count - 1) % slots_.size()];
    return next_ - count >= slots_.size() || !last.owes_first_answer();
  }

  Response* oldest_pending() {
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      Response& response = slots_[(next_ + index) % slots_.size()];
      if (response.is_pending()) return &response;
    }
    return nullptr;
  }

  /// Returns the newest response that has this PSN, since PSNs come round again.
  Response* containing(wire::Psn psn) {
    for (std::size_t age = 1; age <= slots_.size(); ++age) {
      Response& response = slots_[(next_ + slots_.size() - age) % slots_.size()];
      if (psn.steps_from(response.psn) < response.packets) return &response;
    }
    return nullptr;
  }

  /// Gives up the answers that reach `psn` or lie beyond it, where `expected` is the next PSN.
  void cancel_from(wire::Psn psn, wire::Psn expected) {
    for (Response& response : slots_) {
      if (expected.steps_from(response.psn + response.packets) < expected.steps_from(psn)) {
        response.give_up();
      }
    }
  }

 private:
  std::array<Response, limits::reads_in_flight> slots_{};
  std::uint32_t next_ = 0;
};

}  // namespace spindrift::transport
