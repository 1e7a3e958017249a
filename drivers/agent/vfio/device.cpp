#include "agent/vfio/device.hpp"

#include <optional>

#include "agent/vfio/container.hpp"
#include "agent/vfio/host_mailbox.hpp"
#include "agent/vfio/sysfs_function.hpp"
#include "agent/vfio/virtio_registers.hpp"
#include "os/mapping.hpp"

namespace spindrift::agent::vfio {
namespace {

VfioContainer take_function(const SysfsFunction& function) {
  const std::string group = function.own_group();
  function.bind_to_vfio();
  return {function, group};
}

}  // namespace

struct Device::Parts {
  explicit Parts(const std::string& address)
      : function(address),
        container(take_function(function)),
        registers(function, container, memory.bytes()),
        kick(registers.make_kick()),
        io_addresses(container.upper_half()) {
    function.require_ats();  // The kernel decides on it when it attaches the domain.
    mailbox.emplace(registers, memory.bytes(), VirtioRegisters::mailbox_io_address,
                    registers.take_interrupt());
  }

  SysfsFunction function;
  os::Mapping memory = os::Mapping::anonymous(HostMailbox::memory_size);
  VfioContainer container;
  VirtioRegisters registers;
  os::Descriptor kick;
  AddressRange io_addresses;
  std::optional<HostMailbox> mailbox;
};

Device::Device(const std::string& address) : parts_(std::make_unique<Parts>(address)) {}
Device::~Device() = default;

pci::Mailbox& Device::mailbox() { return *parts_->mailbox; }
const os::Descriptor& Device::container() const { return parts_->container.descriptor(); }
const os::Descriptor& Device::kick() const { return parts_->kick; }
AddressRange Device::io_addresses() const { return parts_->io_addresses; }
void Device::unmap(AddressRange range) { parts_->container.unmap(range); }

}  // namespace spindrift::agent::vfio
