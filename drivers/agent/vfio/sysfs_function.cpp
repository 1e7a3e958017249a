#include "agent/vfio/sysfs_function.hpp"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/virtio_pci.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "host/pci/virtio_layout.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace spindrift::agent::vfio {
namespace {

namespace fs = std::filesystem;

constexpr std::uint16_t virtio_vendor = 0x1af4;
constexpr std::uint16_t modern_block_device = 0x1042;
constexpr std::uint16_t transitional_block_device = 0x1001;
constexpr int max_capabilities = 64;
constexpr std::string_view pci_drivers = "/sys/bus/pci/drivers";

void write_attribute(const fs::path& path, const std::string& text) {
  const os::Descriptor file{os::check(::open(path.c_str(), O_WRONLY | O_CLOEXEC), path.c_str())};
  os::check(::write(file.get(), text.data(), text.size()), path.c_str());
}

void load_module(std::string name) {
  std::string program = "/sbin/modprobe";
  const std::array<char*, 3> arguments{program.data(), name.data(), nullptr};
  pid_t child = 0;
  if (::posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ) == 0)
    os::retrying([&] { return ::waitpid(child, nullptr, 0); });
}

}  // namespace

SysfsFunction::SysfsFunction(std::string address)
    : address_(std::move(address)), directory_("/sys/bus/pci/devices/" + address_) {
  configuration_ = os::Descriptor{::open((directory_ / "config").c_str(), O_RDWR | O_CLOEXEC)};
  if (!configuration_) {
    const int error = errno;
    if (error == ENOENT) refuse("does not exist; `lspci -D -d 1af4:1042` lists the candidates");
    refuse("cannot be opened (" + std::generic_category().message(error) + "); run as root");
  }
  const auto device = read<std::uint16_t>(PCI_DEVICE_ID);
  if (read<std::uint16_t>(PCI_VENDOR_ID) != virtio_vendor ||
      (device != modern_block_device && device != transitional_block_device)) {
    refuse_as_foreign();
  }
  const std::optional mark = read_mark(find_places());
  if (mark && *mark != pci::virtio::mark) refuse_as_foreign();
  // Its user looks at the mark again, through VFIO.
  if (!mark && driver() != "vfio-pci") {
    refuse(
        "cannot be told from a disk while the kernel is locked down; if it is Spindrift's, bind it "
        "to vfio-pci first");
  }
}

void SysfsFunction::refuse(const std::string& why) const {
  throw std::runtime_error("the PCI function " + address_ + " " + why);
}

void SysfsFunction::refuse_as_foreign() const {
  refuse(
      "is not Spindrift's, and was left alone; name QEMU's vhost-user-blk-pci device whose socket "
      "is a tenant's vhost_user_socket");
}

/// What lies beyond the configuration space reads as zeros.
template <class Word>
Word SysfsFunction::read(std::uint32_t offset) const {
  Word word{};
  os::check(::pread(configuration_.get(), &word, sizeof word, offset), address_.c_str());
  return word;
}

std::string SysfsFunction::driver() const {
  std::error_code none;
  return fs::read_symlink(directory_ / "driver", none).filename();
}

/// Returns the capability that is a window onto the registers (virtio 1.2, section 4.1.4).
std::uint32_t SysfsFunction::find_places() {
  std::uint32_t window = 0;
  std::uint32_t at = read<std::uint8_t>(PCI_CAPABILITY_LIST);
  for (int count = 0; at != 0 && count < max_capabilities; ++count) {
    const auto found = read<virtio_pci_cap>(at);
    const Place place{found.bar, found.offset};
    switch (found.cap_vndr == PCI_CAP_ID_VNDR ? found.cfg_type : 0) {
      case VIRTIO_PCI_CAP_COMMON_CFG: places_.common = place; break;
      case VIRTIO_PCI_CAP_DEVICE_CFG: places_.configuration = place; break;
      case VIRTIO_PCI_CAP_PCI_CFG: window = at; break;
      case VIRTIO_PCI_CAP_NOTIFY_CFG:
        places_.notify = place;
        places_.notify_stride = read<std::uint32_t>(at + sizeof found);
        break;
      default: break;
    }
    at = found.cap_next;
  }
  if (window == 0) refuse_as_foreign();
  return window;
}

/// Linux's own drivers do not use the window. Returns nothing if it may not be moved.
std::optional<std::string> SysfsFunction::read_mark(std::uint32_t window) const {
  const auto set = [&](std::size_t field, auto value) {
    return ::pwrite(configuration_.get(), &value, sizeof value,
                    static_cast<off_t>(window + field)) > 0;
  };
  const Place& place = places_.configuration;
  std::string mark;
  while (mark.size() < pci::virtio::mark.size()) {
    const auto offset =
        static_cast<std::uint32_t>(place.offset + pci::virtio::mark_offset + mark.size());
    if (!set(offsetof(virtio_pci_cap, bar), place.bar) ||
        !set(offsetof(virtio_pci_cap, offset), offset) ||
        !set(offsetof(virtio_pci_cap, length), std::uint32_t{4})) {
      return {};
    }
    const auto word = read<std::array<char, 4>>(window + sizeof(virtio_pci_cap));
    mark.append(word.data(), word.size());
  }
  return mark;
}

std::string SysfsFunction::own_group() const {
  std::error_code missing;
  const fs::path group = fs::canonical(directory_ / "iommu_group", missing);
  // Only the groups that VFIO makes up for its no-IOMMU mode have a name.
  if (missing || fs::exists(group / "name")) {
    refuse(
        "is not behind an IOMMU; give QEMU -machine q35 and -device "
        "intel-iommu,intremap=on,device-iotlb=on, and the guest's kernel intel_iommu=on");
  }
  for (const auto& member : fs::directory_iterator{group / "devices"}) {
    if (member.path().filename() != address_) {
      refuse("shares its IOMMU group with " + member.path().filename().string() +
             "; put it alone on a -device pcie-root-port");
    }
  }
  return group.filename();
}

void SysfsFunction::require_ats() const {
  std::uint32_t at = PCI_CFG_SPACE_SIZE;
  for (int count = 0; at != 0 && count < max_capabilities; ++count) {
    const auto header = read<std::uint32_t>(at);
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ATS) {
      if ((read<std::uint16_t>(at + PCI_ATS_CTRL) & PCI_ATS_CTRL_ENABLE) != 0) return;
      refuse(
          "has ATS turned off, so the card would not hear of every unmapping; give QEMU's "
          "intel-iommu device-iotlb=on, and boot without pci=noats");
    }
    at = PCI_EXT_CAP_NEXT(header);
  }
  refuse(
      "has no ATS, so the card would not hear of every unmapping; give QEMU's device ats=on, and "
      "put it on a -device pcie-root-port");
}

std::string SysfsFunction::bind_to_vfio() const {
  std::string former = driver();
  if (former == "vfio-pci") return former;
  const fs::path vfio = fs::path{pci_drivers} / "vfio-pci";
  if (!fs::exists(vfio)) load_module("vfio-pci");
  if (!fs::exists(vfio)) refuse("needs the kernel's module vfio-pci, which modprobe did not load");
  write_attribute(directory_ / "driver_override", "vfio-pci");
  if (!former.empty()) write_attribute(directory_ / "driver/unbind", address_);
  write_attribute(vfio / "bind", address_);
  return former;
}

void SysfsFunction::give_back_to(const std::string& former) const {
  if (former == "vfio-pci") return;
  try {
    write_attribute(directory_ / "driver_override", "\n");
    write_attribute(directory_ / "driver/unbind", address_);
    if (!former.empty()) write_attribute(fs::path{pci_drivers} / former / "bind", address_);
  } catch (const std::system_error& error) {
    os::log("the PCI function " + address_ + " was not given back: " + error.what());
  }
}

}  // namespace spindrift::agent::vfio
