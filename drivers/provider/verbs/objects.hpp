// What the provider's objects have in common.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/mistake.hpp"
#include "base/non_movable.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/errors.hpp"
#include "provider/verbs/private_abi.hpp"

namespace spindrift::verbs {

/// Base of an object that the application knows by a public structure, which starts with `Head`.
/// Messages call it by `Self::noun`.
template <class Public, class Self, class Head = Public>
class Object : NonMovable {
 public:
  /// For the data path, which trusts its pointers as an adapter's does.
  static Self& of(void* exposed) {
    return static_cast<Self&>(Exposed<Public, Object>::behind(exposed));
  }

  /// Throws ENOENT unless the structure is a live object's, with the handle that it was given.
  static Self& named(Head* exposed) {
    const Context* owner = owner_of(exposed);
    if (owner == nullptr)
      fail_because(ENOENT, "the ", Self::noun, " has been destroyed, or its handle overwritten");
    owner->require_opener();
    return of(exposed);
  }

  /// The same, for one that another of that context is to be made from.
  static Self& within(ibv_context* context, Head* exposed) {
    if (exposed == nullptr) fail_because(EINVAL, "the ", Self::noun, " is NULL; make one first");
    if (exposed->context != context) {
      fail_because(EINVAL, "the ", Self::noun,
                   " is of another ibv_context; make all the objects on one");
    }
    if constexpr (requires { of(exposed).make_stand_in(); }) {
      if (is_inherited(exposed)) replace(exposed);
    }
    Self& self = named(exposed);
    if (&self.context() != &context_of(context))
      fail_because(EIO, "the ", Self::noun, " is of an engine that has gone; make it again");
    return self;
  }

  Public& exposed() { return exposed_.fields; }
  Context& context() const { return context_; }

  /// Until destroy(), the application owns it.
  template <class... Arguments>
  static Public* create(Arguments&&... arguments) {
    auto made = std::make_unique<Self>(std::forward<Arguments>(arguments)...);
    try {
      made->context().add_object(&made->exposed(),
                                 handle_in(reinterpret_cast<Head&>(made->exposed())));
    } catch (...) {
      made->close();
      throw;
    }
    return &made.release()->exposed();
  }

  /// Returns an errno, having changed nothing, if its close() throws.
  static int destroy(const char* verb, Head* exposed) {
    // A forked child's exit handlers try this, and that they fail is no mistake.
    if (is_inherited(exposed)) return errno = EPERM;
    return errno_of(verb, [&] {
      Self& self = named(exposed);
      try {
        self.close();
      } catch (const Mistake& mistake) {
        // fio and qperf end each good run by destroying what is in use, and ignore the refusal.
        require(mistake.code().value() != EBUSY || !Process::get().has_connected, EBUSY);
        throw;
      }
      self.context().remove_object(exposed);
      std::default_delete<Self>{}(&self);
    });
  }

 protected:
  explicit Object(ibv_context* context) : context_(own_context_of(context)) {
    context_.require_opener();
  }

  Context& context_;

 private:
  static const Context* owner_of(const Head* exposed) {
    return context_of(exposed->context).owner_of(exposed, handle_in(*exposed));
  }

  static bool is_inherited(const Head* exposed) {
    const Context* owner = owner_of(exposed);
    return owner != nullptr && owner->is_inherited();
  }

  /// Puts an object of this process's behind a structure that its parent has made.
  static void replace(Head* exposed) {
    own_context_of(exposed->context);
    const std::lock_guard lock{Process::get().mutex};
    if (!is_inherited(exposed)) return;
    std::unique_ptr<Self> own = of(exposed).make_stand_in();
    own->context().add_object(exposed, handle_in(own->exposed()));
    *exposed = own->exposed();
    Exposed<Public, Object>::at(exposed).object = own.release();
  }

  static abi::Handle handle_in(const Head& exposed) {
    if constexpr (requires { exposed.handle; }) {
      return exposed.handle;
    } else {
      return abi::no_handle;
    }
  }

  Exposed<Public, Object> exposed_{*this};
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
