#pragma once

#include <utility>

#include "client/private_arenas.hpp"

namespace spindrift::client {

/// This is an open device for a client that holds the engine's end itself, as `perf` and the
/// simulator do. The session is a parameter because the provider, which shares this library, must
/// know no engine.
template <class Session>
class LocalContext : NonMovable {
 public:
  /// The session is made from `arguments` and the first arena.
  template <class... Arguments>
  LocalContext(PrivateArenas::Layout layout, std::size_t cores, Arguments&&... arguments)
      : cores_(cores),
        arenas_(layout, cores, [this](std::span<std::byte> arena) { session_.add_arena(arena); }),
        session_(std::forward<Arguments>(arguments)..., arenas_.first()) {}

  template <class Request, class... More>
  typename Request::Reply call(const Request& request, More&&... more) {
    return session_.handle(request, std::forward<More>(more)...);
  }

  std::size_t cores() const { return cores_; }
  Arenas& arenas() { return arenas_; }

 private:
  std::size_t cores_;
  PrivateArenas arenas_;
  Session session_;
};

}  // namespace spindrift::client
