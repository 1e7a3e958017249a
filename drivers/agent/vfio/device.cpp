#include "agent/vfio/device.hpp"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "agent/vfio/host_mailbox.hpp"
#include "agent/vfio/sysfs_function.hpp"
#include "os/alarm.hpp"
#include "os/error.hpp"
#include "os/mapping.hpp"

namespace spindrift::agent::vfio {
namespace {

/// Linux widens an invalidation to an aligned power of two. Programs get the upper half of all
/// addresses, so none of theirs can reach down to this.
constexpr std::uint64_t mailbox_io_address = 1ULL << 30;
constexpr std::uint64_t spare_io_address = 1ULL << 29;

os::Descriptor open_vfio_node(const SysfsFunction& function, const std::string& name) {
  const std::string path = "/dev/vfio/" + name;
  os::Descriptor node{::open(path.c_str(), O_RDWR | O_CLOEXEC)};
  if (!node && errno == EBUSY) function.refuse("is in use, perhaps by another agent");
  os::check(node.get(), path.c_str());
  return node;
}

}  // namespace

/// An IOMMU domain that holds the one function.
class VfioContainer {
 public:
  VfioContainer(const SysfsFunction& function, const std::string& group)
      : container_(open_vfio_node(function, "vfio")), group_(open_vfio_node(function, group)) {
    const int container = container_.get();
    os::check(::ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container),
              "VFIO_GROUP_SET_CONTAINER");
    if (::ioctl(container, VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) <= 0)
      function.refuse("needs the kernel's module vfio_iommu_type1; load it with modprobe");
    const int result = ::ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU);
    if (result < 0 && errno == EPERM)
      function.refuse("has no interrupt remapping; give QEMU's intel-iommu intremap=on");
    os::check(result, "VFIO_SET_IOMMU");
  }

  const os::Descriptor& descriptor() const { return container_; }

  os::Descriptor open_device(const std::string& address) const {
    return os::Descriptor{
        os::check(::ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, address.c_str()),
                  "VFIO_GROUP_GET_DEVICE_FD")};
  }

  void map(std::span<std::byte> memory, std::uint64_t io_address) const {
    vfio_iommu_type1_dma_map request{
        sizeof request, VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        reinterpret_cast<std::uintptr_t>(memory.data()), io_address, memory.size()};
    os::check(::ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request), "VFIO_IOMMU_MAP_DMA");
  }

  void unmap(AddressRange range) const {
    vfio_iommu_type1_dma_unmap request{};
    request.argsz = sizeof request;
    request.iova = range.start;
    request.size = range.size();
    os::check(::ioctl(container_.get(), VFIO_IOMMU_UNMAP_DMA, &request), "VFIO_IOMMU_UNMAP_DMA");
  }

  /// Returns what the IOMMU can map in the upper half of its addresses.
  AddressRange upper_half() const {
    alignas(std::uint64_t) std::array<std::byte, 4096> reply{};
    auto* const info = reinterpret_cast<vfio_iommu_type1_info*>(reply.data());
    info->argsz = reply.size();
    os::check(::ioctl(container_.get(), VFIO_IOMMU_GET_INFO, info), "VFIO_IOMMU_GET_INFO");
    const auto copy_of = [&]<class T>(std::size_t offset, T value) {
      std::memcpy(&value, &reply[offset], sizeof value);
      return value;
    };
    for (std::size_t at = info->cap_offset; at != 0;) {
      const auto header = copy_of(at, vfio_info_cap_header{});
      if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
        using Ranges = vfio_iommu_type1_info_cap_iova_range;
        const auto count = copy_of(at + offsetof(Ranges, nr_iovas), std::uint32_t{});
        const auto last =
            copy_of(at + sizeof(Ranges) + (count - 1) * sizeof(vfio_iova_range), vfio_iova_range{});
        // Nothing here needs more than 48 bits.
        const auto top = std::bit_floor(std::min<std::uint64_t>(last.end, (1ULL << 48) - 1) + 1);
        return {std::max<std::uint64_t>(top / 2, last.start), top};
      }
      at = header.next;
    }
    fail(ENOTSUP, "VFIO does not tell which I/O addresses there are, as it does from Linux 5.4");
  }

 private:
  os::Descriptor container_;
  os::Descriptor group_;
};

/// Virtio's registers (virtio 1.2, section 4.1.4), through the device's descriptor.
class VirtioRegisters final : public HostMailbox::Registers {
 public:
  VirtioRegisters(const SysfsFunction& function, const VfioContainer& container)
      : function_(function),
        container_(container),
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
  os::Descriptor device_;
  off_t common_;
  std::array<off_t, pci::virtio::queue_count> notify_{};
};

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
        registers(function, container),
        kick(registers.make_kick()),
        io_addresses(container.upper_half()) {
    function.require_ats();  // The kernel decides on it when it attaches the domain.
    container.map(memory.bytes(), mailbox_io_address);
    mailbox.emplace(registers, memory.bytes(), mailbox_io_address, registers.take_interrupt());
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
