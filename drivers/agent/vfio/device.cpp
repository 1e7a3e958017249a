#include "agent/vfio/device.hpp"

#include <optional>

#include "agent/vfio/container.hpp"
#include "agent/vfio/host_mailbox.hpp"
#include "agent/vfio/virtio_registers.hpp"
#include "os/mapping.hpp"

namespace spindrift::agent::vfio {

struct Device::Parts {
  Parts(const SysfsFunction& function, const std::string& group)
      : container(function, group),
        registers(function, container, memory.bytes()),
        kick(registers.make_kick()),
        io_addresses(container.upper_half()) {
    function.require_ats();  // The kernel decides on it when it attaches the domain.
    mailbox.emplace(registers, memory.bytes(), VirtioRegisters::mailbox_io_address,
                    registers.take_interrupt());
  }

  os::Mapping memory = os::Mapping::anonymous(HostMailbox::memory_size);
  VfioContainer container;
  VirtioRegisters registers;
  os::Descriptor kick;
  AddressRange io_addresses;
  std::optional<HostMailbox> mailbox;
};

Device::Device(const std::string& address) : function_(address) {
  const std::string group = function_.own_group();
  const std::string former = function_.bind_to_vfio();
  try {
    parts_ = std::make_unique<Parts>(function_, group);
  } catch (...) {
    function_.give_back_to(former);
    throw;
  }
}

Device::~Device() = default;

pci::Mailbox& Device::mailbox() { return *parts_->mailbox; }
const os::Descriptor& Device::container() const { return parts_->container.descriptor(); }
const os::Descriptor& Device::kick() const { return parts_->kick; }
AddressRange Device::io_addresses() const { return parts_->io_addresses; }
void Device::unmap(AddressRange range) { parts_->container.unmap(range); }

}  // namespace spindrift::agent::vfio
