// The host's side of a card's PCI function, which stock VFIO gives to a process.
#pragma once

#include <memory>
#include <string>

#include "agent/vfio/sysfs_function.hpp"
#include "base/address_range.hpp"
#include "base/non_movable.hpp"
#include "host/pci/function.hpp"
#include "os/descriptor.hpp"

namespace spindrift::agent::vfio {

class Device : NonMovable {
 public:
  /// Takes the function at a PCI address such as "0000:01:00.0", but only if it is Spindrift's and
  /// its translation is safe. It does not wait for the card. Otherwise it leaves the function to
  /// its driver, and throws a message for a person.
  explicit Device(const std::string& address);
  ~Device();

  /// send() fails until the card has answered. on_reset() says that a card which had answered has
  /// restarted or died, and can no longer reach this host's memory.
  pci::Mailbox& mailbox();
  /// Programs map their own memory in this VFIO container.
  const os::Descriptor& container() const;
  /// A write to this eventfd wakes the card's engine. It lasts across resets.
  const os::Descriptor& kick() const;
  /// The I/O addresses that are free for programs.
  AddressRange io_addresses() const;
  /// Removes every mapping in the range, which must not divide one.
  void unmap(AddressRange range);

 private:
  struct Parts;

  SysfsFunction function_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace spindrift::agent::vfio
