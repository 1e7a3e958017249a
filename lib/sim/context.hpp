#pragma once

#include <memory>
#include <optional>

#include "client/local_context.hpp"
#include "engine/session.hpp"
#include "sim/card.hpp"
#include "sim/memory.hpp"

namespace spindrift::sim {

/// A simulated application's open device, which is local unless there is a card.
class Context : NonMovable {
 public:
  Context(engine::Device& device, Card* card, std::unique_ptr<Memory> memory,
          engine::EventSink& events)
      : card_(card) {
    if (card == nullptr) {
      local_.emplace(client::PrivateArenas::Layout::separate, device.slices().size(), device,
                     std::move(memory), events);
    } else {
      const std::byte* doorbell = arenas_.emplace(*card).first().data();
      session_ = std::make_unique<engine::Session>(
          card->host(), reinterpret_cast<std::uintptr_t>(doorbell), events);
    }
  }
  ~Context() {
    const Card::Request request{card_};
    session_.reset();
  }

  template <class Request, class... More>
  typename Request::Reply call(const Request& request, More&&... more) {
    if (local_) return local_->call(request, std::forward<More>(more)...);
    const Card::Request still{card_};
    return session_->handle(request, std::forward<More>(more)...);
  }

  Card* card() const { return card_; }
  std::size_t cores() const { return local_ ? local_->cores() : 1; }
  client::Arenas& arenas() { return local_ ? local_->arenas() : arenas_.value(); }
  bool is_gone() const { return session_ && session_->memory().is_gone(); }

 private:
  Card* card_;
  std::optional<client::LocalContext<engine::Session>> local_;
  std::optional<CardArenas> arenas_;
  std::unique_ptr<engine::Session> session_;
};

}  // namespace spindrift::sim
