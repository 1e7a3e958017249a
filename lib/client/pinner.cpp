#include "client/pinner.hpp"

#include <linux/capability.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <tuple>

#include "base/allocation.hpp"
#include "base/mistake.hpp"
#include "os/error.hpp"

namespace spindrift::client {
namespace {

std::uint64_t host_page_size() { return static_cast<std::uint64_t>(::getpagesize()); }

class VfioIommu final : public Iommu {
 public:
  explicit VfioIommu(os::Descriptor container) : container_(std::move(container)) {}

  int map(AddressRange pages, std::uint64_t io_address, bool is_writable) override {
    vfio_iommu_type1_dma_map request{
        sizeof request, VFIO_DMA_MAP_FLAG_READ | (is_writable ? VFIO_DMA_MAP_FLAG_WRITE : 0U),
        pages.start, io_address, pages.size()};
    return control(VFIO_IOMMU_MAP_DMA, &request) ? 0 : errno;
  }

  bool unmap(AddressRange io_addresses) override {
    vfio_iommu_type1_dma_unmap request{};
    request.argsz = sizeof request;
    request.iova = io_addresses.start;
    request.size = io_addresses.size();
    return control(VFIO_IOMMU_UNMAP_DMA, &request);
  }

 private:
  bool control(unsigned long command, void* request) const {
    return os::retrying([&] { return ::ioctl(container_.get(), command, request); }) == 0;
  }

  os::Descriptor container_;
};

rlim_t soft_memlock_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

bool may_exceed_memlock_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

[[noreturn]] void fail_at_memlock_limit(std::uint64_t size) {
  fail_because(ENOMEM, "pinning ", size >> 10,
               " KiB more for the card would pass the memlock limit (RLIMIT_MEMLOCK) of ",
               soft_memlock_limit() >> 10,
               " KiB; raise it with `ulimit -l`, /etc/security/limits.conf or a service's "
               "LimitMEMLOCK");
}

[[noreturn]] void fail_to_pin(int error, AddressRange pages) {
  if (error == ENOMEM && soft_memlock_limit() != RLIM_INFINITY) fail_at_memlock_limit(pages.size());
  if (error == ENOSPC) {
    fail_because(ENOMEM,
                 "the card's programs have as many mappings as Linux allows; register fewer "
                 "regions, or raise dma_entry_limit of the module vfio_iommu_type1");
  }
  // A container loses its IOMMU when the agent ends.
  if (error == EINVAL || error == ENOTTY) fail_because(EIO, "the engine has gone");
  if (error == EFAULT || error == EOPNOTSUPP) {
    fail_because(EFAULT, "Linux will not pin the ", pages.size(), " bytes at ", in_hex(pages.start),
                 ", as with pages past the end of a file or a shared mapping of one on disk; "
                 "register other memory");
  }
  fail(error, "pinning");
}

}  // namespace

std::unique_ptr<Iommu> vfio_iommu(os::Descriptor container) {
  return std::make_unique<VfioIommu>(std::move(container));
}

AddressRange pages_of(AddressRange range) {
  const std::uint64_t page = host_page_size();
  return {range.start & -page, (range.end + page - 1) & -page};
}

std::optional<std::uint64_t> memlock_limit() {
  const rlim_t limit = soft_memlock_limit();
  if (limit == RLIM_INFINITY || may_exceed_memlock_limit()) return {};
  return limit;
}

void check_memlock_limit(std::uint64_t size) {
  if (size > memlock_limit().value_or(size)) fail_at_memlock_limit(size);
}

Pinner::Pinner(std::unique_ptr<Iommu> iommu, AddressRange window)
    : iommu_(std::move(iommu)), start_(window.start), window_(window) {
  window_.take(start_size);
}

std::uint64_t Pinner::max_length(std::uint64_t window_size) {
  return window_size / 2 - host_page_size();
}

void Pinner::pin_at_start(AddressRange pages) {
  if (const int error = iommu_->map(pages, start_, true)) fail_to_pin(error, pages);
}

std::pair<AddressRange, std::uint64_t> Pinner::find_room(AddressRange pages) {
  const std::lock_guard lock{mutex_};
  // A huge page takes one translation only if its I/O address is aligned as it is itself.
  for (const std::uint64_t grain :
       {std::uint64_t{1} << 30, std::uint64_t{2} << 20, host_page_size()}) {
    if (grain > pages.size()) continue;
    const std::uint64_t offset = pages.start % grain;
    if (const auto slot = window_.take(offset + pages.size())) return {*slot, slot->start + offset};
  }
  fail_because(ENOMEM, "the context has no I/O addresses left for ", pages.size(),
               " bytes; register less at a time, or use another ibv_context");
}

void Pinner::give_back(AddressRange slot) noexcept {
  const std::lock_guard lock{mutex_};
  // If this fails, the slot is only lost to later use.
  std::ignore = try_allocating([&] { window_.give_back(slot); });
}

Pinner::Pin::Pin(Pinner& pinner, AddressRange range, bool is_writable)
    : pinner_(pinner), is_writable_(is_writable) {
  const AddressRange pages = pages_of(range);
  std::tie(slot_, mapped_.start) = pinner.find_room(pages);
  mapped_.end = mapped_.start + pages.size();
  io_address_ = mapped_.start + (range.start - pages.start);
  if (const int error = pinner.iommu_->map(pages, mapped_.start, is_writable)) {
    pinner.give_back(slot_);
    fail_to_pin(error, pages);
  }
}

Pinner::Pin::~Pin() {
  if (!pinner_.is_forsaken_ && pinner_.iommu_->unmap(mapped_)) pinner_.give_back(slot_);
}

}  // namespace spindrift::client
