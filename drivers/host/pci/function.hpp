// All that is particular to a card: a mailbox, the import of pinned memory, and a copy engine. A
// port to another card implements Function, and Mailbox for the host's end too.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "base/address_range.hpp"
#include "memory/copy_engine.hpp"
#include "os/descriptor.hpp"

namespace spindrift::pci {

/// One end of an ordered, reliable way for messages between a card and its host. One thread uses
/// it, and no call waits for the other end.
class Mailbox : public Interface {
 public:
  static constexpr std::size_t max_message = 4096;

  class Listener : public Interface {
   public:
    /// The bytes are a private copy, which lasts until this returns.
    virtual void on_message(std::span<const std::byte> message) = 0;
    /// The other end has gone or begun afresh. No message of before follows, in either direction.
    /// On a card, this comes before any memory of the next host can be reached.
    virtual void on_reset() = 0;
  };

  /// It is readable when serve() has work, or when send() may have room again.
  virtual const os::Descriptor& events() const = 0;
  /// Does a bounded amount of work. The listener may call send().
  virtual void serve(Listener& listener) = 0;
  /// Returns false if there is no room, or nobody at the other end yet.
  virtual bool send(std::span<const std::byte> message) = 0;
};

/// A card's side of the PCI function that one host sees.
class Function : public Interface {
 public:
  /// Its thread also does the function's own housekeeping, inside Mailbox::serve().
  virtual Mailbox& mailbox() = 0;
  /// The host says that it has pinned this range of I/O addresses, and copies will follow. Only the
  /// mailbox's thread calls this. It neither waits nor fails: a false claim shows as a refused
  /// copy.
  virtual void import(AddressRange range, bool is_writable) = 0;
  /// The host will unmap something once it has the next reply. A function that looks imports up
  /// ahead of need stops, or the host would log a fault. The same thread calls this.
  virtual void expect_unmap() {}
  virtual memory::CopyEngine& copy_engine() = 0;
  /// The function calls the waker, from any thread, when the host rings for a sleeping engine, and
  /// when a transfer that it has put off is worth offering again. It is set once, before any use.
  virtual void set_waker(std::function<void()> waker) = 0;
};

}  // namespace spindrift::pci
