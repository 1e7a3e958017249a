// What the provider's objects have in common.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/pinned.hpp"
#include "verbs/abi.hpp"
#include "verbs/errors.hpp"

namespace spindrift::verbs {

/// Base of an object that the application knows by a public structure.
template <class Public, class Self>
class Object : Pinned {
 public:
  static Self& of(void* exposed) {
    return static_cast<Self&>(Exposed<Public, Object>::behind(exposed));
  }
  Public& exposed() { return exposed_.fields; }

  /// Until destroy(), the application owns it.
  template <class... Arguments>
  static Public* create(Arguments&&... arguments) {
    return &std::make_unique<Self>(std::forward<Arguments>(arguments)...).release()->exposed();
  }

  /// Returns an errno, having changed nothing, if its close() throws.
  static int destroy(void* exposed) {
    return errno_of([&] {
      of(exposed).close();
      std::default_delete<Self>{}(&of(exposed));
    });
  }

 private:
  Exposed<Public, Object> exposed_{*this};
};

bool belongs_to(const ibv_context* context, const auto* object) {
  return object != nullptr && object->context == context;
}

/// Counts the objects that depend on one, from any thread.
class Dependents {
 public:
  using Hold = std::shared_ptr<const void>;

  Hold hold() const { return token_; }
  long count() const { return token_.use_count() - 1; }

 private:
  Hold token_ = std::make_shared<char>();
};

/// Spins, as adapters' providers do, which takes half the atomic operations of a mutex. It costs
/// nothing where the application has promised to use one thread at a time.
class OptionalMutex {
 public:
  explicit OptionalMutex(bool is_needed) : is_needed_(is_needed) {}

  void lock() {
    while (is_needed_ && is_held_.exchange(true, std::memory_order_acquire)) {
      do {
        ::sched_yield();  // its holder may be waiting for this very core
      } while (is_held_.load(std::memory_order_relaxed));
    }
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  bool is_needed_;
  std::atomic<bool> is_held_ = false;
};

/// As the verbs require: no thread may be left holding an event for a destroyed object.
void await_acknowledgements(auto& object, auto&& all_acknowledged) {
  ::pthread_mutex_lock(&object.mutex);
  while (!all_acknowledged()) ::pthread_cond_wait(&object.cond, &object.mutex);
  ::pthread_mutex_unlock(&object.mutex);
}

}  // namespace spindrift::verbs
