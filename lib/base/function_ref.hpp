#pragma once

#include <concepts>
#include <type_traits>

namespace spindrift {

/// Refers to a callable that outlives it. Unlike std::function, it never allocates.
class FunctionRef {
 public:
  template <std::invocable Callable>
  requires(!std::same_as<Callable, FunctionRef>) FunctionRef(const Callable& callable)
      : callable_(&callable),
        call_([](const void* it) { (*static_cast<const Callable*>(it))(); }) {}

  void operator()() const { call_(callable_); }

 private:
  const void* callable_;
  void (*call_)(const void*);
};

}  // namespace spindrift
