#pragma once

#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "agent/vfio/container.hpp"
#include "agent/vfio/host_mailbox.hpp"
#include "agent/vfio/sysfs_function.hpp"
#include "os/alarm.hpp"
#include "os/error.hpp"
#include "os/mapping.hpp"

namespace spindrift::agent::vfio {

/// Virtio's registers (virtio 1.2, section 4.1.4), through the device's descriptor.
class VirtioRegisters final : public HostMailbox::Registers {
 public:
  /// Linux widens an invalidation to an aligned power of two. Programs get the upper half of all
  /// addresses, so none of theirs can reach down to this.
  static constexpr std::uint64_t mailbox_io_address = 1ULL << 30;

  VirtioRegisters(const SysfsFunction& function, const VfioContainer& container,
                  std::span<std::byte> rings)
      : function_(function),
        container_(container),
        rings_(rings),
        device_(container.open_device(function.address())),
        common_(offset_of(function.places().common)) {
    const auto mark = read<std::array<char, pci::virtio::mark.size()>>(
        offset_of(function.places().configuration) + off_t{pci::virtio::mark_offset});
    if (!std::ranges::equal(mark, pci::virtio::mark)) function.refuse_as_foreign();
    check_device();

    const off_t command = region(VFIO_PCI_CONFIG_REGION_INDEX) + PCI_COMMAND;
    write<std::uint16_t>(command, read<std::uint16_t>(command) | PCI_COMMAND_MASTER);
    for (const auto queue : {pci::virtio::to_card, pci::virtio::to_host}) {
      write<std::uint16_t>(common_ + VIRTIO_PCI_COMMON_Q_SELECT, queue);
      notify_[queue] = offset_of(function.places().notify) +
                       off_t{read<std::uint16_t>(common_ + VIRTIO_PCI_COMMON_Q_NOFF)} *
                           function.places().notify_stride;
    }
  }
  ~VirtioRegisters() override {
    const std::uint8_t reset = 0;
    [[maybe_unused]] const auto written =
        ::pwrite(device_.get(), &reset, sizeof reset, common_ + VIRTIO_PCI_COMMON_STATUS);
  }

  /// Returns an eventfd for the one vector that both queues use.
  os::Descriptor take_interrupt() const {
    os::Descriptor interrupt = os::create_alarm();
    const int number = interrupt.get();
    alignas(vfio_irq_set) std::array<std::byte, sizeof(vfio_irq_set) + sizeof number> request{};
    auto* const set = reinterpret_cast<vfio_irq_set*>(request.data());
    set->argsz = request.size();
    set->flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    set->index = VFIO_PCI_MSIX_IRQ_INDEX;
    set->count = 1;
    std::memcpy(&request[sizeof(vfio_irq_set)], &number, sizeof number);
    if (::ioctl(device_.get(), VFIO_DEVICE_SET_IRQS, set) != 0)
      function_.refuse("has no MSI-X interrupt; leave vectors=0 out of QEMU's device");
    return interrupt;
  }

  /// Returns an eventfd that rings the engine's doorbell, and gives no other access to the device.
  os::Descriptor make_kick() const {
    os::Descriptor kick = os::create_alarm();
    vfio_device_ioeventfd request{};
    request.argsz = sizeof request;
    request.flags = VFIO_DEVICE_IOEVENTFD_16;
    request.offset = static_cast<std::uint64_t>(notify_[pci::virtio::to_host]);
    request.data = pci::virtio::to_host;
    request.fd = kick.get();
    os::check(::ioctl(device_.get(), VFIO_DEVICE_IOEVENTFD, &request), "VFIO_DEVICE_IOEVENTFD");
    return kick;
  }

  /// QEMU waits for the card's answer to each unmapping.
  void await_card() override {
    const os::Mapping page = os::Mapping::anonymous(static_cast<std::size_t>(::getpagesize()));
    container_.map(page.bytes(), spare_io_address);
    container_.unmap({spare_io_address, spare_io_address + page.bytes().size()});
  }

  /// QEMU has finished, and has heard from the card, when the write returns.
  void reset() override {
    set_status(0);
    if (read<std::uint8_t>(common_ + VIRTIO_PCI_COMMON_STATUS) != 0)
      function_.refuse("does not answer a reset");
  }

  void start(const HostMailbox::Layouts& queues) override {
    constexpr std::uint8_t driven = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
    container_.map(rings_, mailbox_io_address);
    set_status(driven);
    // The lower word stays 0. Writing it first would make QEMU start the device at any kick.
    write<std::uint32_t>(common_ + VIRTIO_PCI_COMMON_GFSELECT, 1);
    write<std::uint32_t>(common_ + VIRTIO_PCI_COMMON_GF, upper_features);
    set_status(driven | VIRTIO_CONFIG_S_FEATURES_OK);
    for (std::uint16_t index = 0; index < pci::virtio::queue_count; ++index) {
      const pci::virtio::QueueLayout& queue = queues[index];
      write(common_ + VIRTIO_PCI_COMMON_Q_SELECT, index);
      write(common_ + VIRTIO_PCI_COMMON_Q_SIZE, static_cast<std::uint16_t>(queue.size));
      write<std::uint16_t>(common_ + VIRTIO_PCI_COMMON_Q_MSIX, 0);
      write_halves(common_ + VIRTIO_PCI_COMMON_Q_DESCLO, queue.descriptors);
      write_halves(common_ + VIRTIO_PCI_COMMON_Q_AVAILLO, queue.available);
      write_halves(common_ + VIRTIO_PCI_COMMON_Q_USEDLO, queue.used);
      write<std::uint16_t>(common_ + VIRTIO_PCI_COMMON_Q_ENABLE, 1);
    }
    set_status(driven | VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
  }

  void notify() override {
    write<std::uint16_t>(notify_[pci::virtio::to_card], pci::virtio::to_card);
  }

 private:
  static constexpr std::uint64_t spare_io_address = 1ULL << 29;
  static constexpr std::uint32_t upper_features =
      (pci::virtio::version_1 | pci::virtio::access_platform) >> 32;

  void check_device() {
    reset();
    write<std::uint32_t>(common_ + VIRTIO_PCI_COMMON_DFSELECT, 1);
    if ((read<std::uint32_t>(common_ + VIRTIO_PCI_COMMON_DF) & upper_features) != upper_features)
      function_.refuse(
          "goes round the IOMMU; give QEMU's device iommu_platform=on,disable-legacy=on");
    if (read<std::uint16_t>(common_ + VIRTIO_PCI_COMMON_NUMQ) < pci::virtio::queue_count)
      function_.refuse("has one queue; give QEMU's device num-queues=2");
    if (read<std::uint16_t>(common_ + VIRTIO_PCI_COMMON_Q_SIZE) < HostMailbox::queue_size)
      function_.refuse("has short queues; leave queue-size out of QEMU's device");
  }

  off_t region(std::uint32_t index) const {
    vfio_region_info info{};
    info.argsz = sizeof info;
    info.index = index;
    os::check(::ioctl(device_.get(), VFIO_DEVICE_GET_REGION_INFO, &info),
              "VFIO_DEVICE_GET_REGION_INFO");
    return static_cast<off_t>(info.offset);
  }
  off_t offset_of(SysfsFunction::Place place) const { return region(place.bar) + place.offset; }

  template <class Word>
  Word read(off_t offset) const {
    Word word{};
    os::check(::pread(device_.get(), &word, sizeof word, offset), "cannot read the PCI function");
    return word;
  }
  template <class Word>
  void write(off_t offset, Word word) const {
    os::check(::pwrite(device_.get(), &word, sizeof word, offset),
              "cannot write to the PCI function");
  }
  void write_halves(off_t offset, std::uint64_t value) const {
    write(offset, static_cast<std::uint32_t>(value));
    write(offset + 4, static_cast<std::uint32_t>(value >> 32));
  }
  void set_status(std::uint8_t status) const { write(common_ + VIRTIO_PCI_COMMON_STATUS, status); }

  const SysfsFunction& function_;
  const VfioContainer& container_;
  std::span<std::byte> rings_;
  os::Descriptor device_;
  off_t common_;
  std::array<off_t, pci::virtio::queue_count> notify_{};
};

}  // namespace spindrift::agent::vfio
