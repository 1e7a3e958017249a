// The kernel's notice that pages have left a mapping, however that was asked for. It comes through
// a userfaultfd that protects nothing, so no fault ever does.
//
// The thread that caused an event waits until it has been read, and may hold the allocator's lock
// meanwhile. So the reader is a thread that does nothing else, and never allocates.
#pragma once

#include <pthread.h>

#include <atomic>
#include <optional>

#include "base/address_range.hpp"
#include "base/non_movable.hpp"
#include "os/descriptor.hpp"

namespace spindrift::verbs {

class Userfault : NonMovable {
 public:
  struct Event {
    AddressRange range;
    bool is_unmapped;  // or else only advised away, which a shared page survives
  };

  class Listener : public Interface {
   public:
    /// On the reader's thread. It is to call next() until that gives nothing.
    virtual void on_events(const Userfault& source) noexcept = 0;
  };

  /// Where the kernel refuses, or there can be no thread, it watches nothing.
  explicit Userfault(Listener& listener);
  ~Userfault();

  int descriptor() const { return descriptor_; }
  /// Give it whole mappings, which it would otherwise split. Returns whether it now watches one.
  bool watch(AddressRange mapping) const;
  /// Returns whether it had been watching.
  bool release(AddressRange mapping) const;
  /// Returns once every event that was under way has been read.
  void await_events() const;
  std::optional<Event> next() const;
  /// In the child of a fork, where there is no reader.
  void forsake();

 private:
  void read_until_stopped();

  Listener& listener_;
  std::atomic<int> descriptor_ = -1;  // the reader closes it
  os::Descriptor stop_;
  std::optional<pthread_t> reader_;
};

}  // namespace spindrift::verbs
