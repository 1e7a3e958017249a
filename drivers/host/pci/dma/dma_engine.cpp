#include "host/pci/dma/dma_engine.hpp"

#include <fmt/format.h>
#include <rte_dev.h>
#include <rte_dmadev.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/ring_deque.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "net/dpdk/eal.hpp"

namespace spindrift::pci {
namespace {

using memory::Transfer;

constexpr std::uint16_t dma_channel = 0;
constexpr std::uint32_t dma_word = sizeof(std::uint64_t);
/// One transfer takes no more: a store's words, and a part of a word at each end.
constexpr std::uint32_t max_dma_operations = Transfer::max_in_order / dma_word + 2;

/// A device of the skeleton driver exists only once it is asked for.
class SkeletonDevice : NonMovable {
 public:
  explicit SkeletonDevice(const std::string& name) {
    if (!name.starts_with("dma_skeleton") || rte_dma_get_dev_id_by_name(name.c_str()) >= 0) return;
    if (rte_eal_hotplug_add("vdev", name.c_str(), "") != 0) {
      throw std::runtime_error(fmt::format(
          "DPDK cannot make the DMA device {}: {}", quote(name),
          dpdk::is_private_copy() ? dpdk::bundle_drivers
                                  : "its driver is in the package librte-dma-skeleton"));
    }
    name_ = name;
  }
  ~SkeletonDevice() {
    if (!name_.empty()) rte_eal_hotplug_remove("vdev", name_.c_str());
  }

 private:
  std::string name_;
};

class DmaEngine final : public memory::CopyEngine {
 public:
  explicit DmaEngine(const std::string& name);
  ~DmaEngine() override { rte_dma_stop(id_); }

  Verdict submit(const Transfer& transfer) override;
  Ended poll() override;
  void abort() override;

 private:
  void enqueue(const Transfer& transfer, std::uint32_t offset, std::uint32_t length,
               bool is_fenced);
  void advance();

  SkeletonDevice skeleton_;
  std::int16_t id_;
  std::uint32_t capacity_ = 0;
  std::uint64_t enqueued_ = 0;  // These three count operations.
  std::uint64_t started_ = 0;
  std::uint64_t completed_ = 0;
  RingDeque<std::uint64_t> ends_;  // Each transfer has ended when `completed_` reaches this.
  Ended ended_;
};

DmaEngine::DmaEngine(const std::string& name)
    : skeleton_(name), id_(static_cast<std::int16_t>(rte_dma_get_dev_id_by_name(name.c_str()))) {
  const auto refuse = [&](std::string_view why) {
    throw std::runtime_error(fmt::format("the DMA device {} {}", quote(name), why));
  };
  rte_dma_info info{};
  if (id_ < 0 || rte_dma_info_get(id_, &info) != 0)
    refuse("is not among DPDK's; name one that DPDK's arguments allow, or dma_skeleton0");
  constexpr std::uint64_t needed = RTE_DMA_CAPA_MEM_TO_MEM | RTE_DMA_CAPA_SVA;
  if ((info.dev_capa & needed) != needed) refuse("cannot copy between virtual addresses");

  rte_dma_conf device{};
  device.nb_vchans = 1;
  rte_dma_vchan_conf channel{};
  channel.direction = RTE_DMA_DIR_MEM_TO_MEM;
  channel.nb_desc = std::clamp<std::uint16_t>(4096, info.min_desc, info.max_desc);
  capacity_ = channel.nb_desc - 1U;
  if (capacity_ < max_dma_operations) refuse("has too few descriptors");
  ends_.reserve(capacity_);

  const std::string what = "cannot start the DMA device " + quote(name);
  const int configured = rte_dma_configure(id_, &device);
  if (configured == -EBUSY) refuse("is in use; each function needs its own");
  dpdk::check(configured, what);
  dpdk::check(rte_dma_vchan_setup(id_, dma_channel, &channel), what);
  dpdk::check(rte_dma_start(id_), what);
}

DmaEngine::Verdict DmaEngine::submit(const Transfer& transfer) {
  if (enqueued_ - completed_ + max_dma_operations > capacity_ || ends_.size() == capacity_)
    return Verdict::later;
  if (transfer.direction == Transfer::Direction::fetch) {
    enqueue(transfer, 0, transfer.length, transfer.is_fenced);
  } else {
    // rte_dmadev promises no order within an operation, so a short store goes word by word.
    const bool is_in_order = transfer.length <= Transfer::max_in_order;
    for (std::uint32_t done = 0; done < transfer.length;) {
      const std::uint32_t left = transfer.length - done;
      const auto to_boundary = static_cast<std::uint32_t>(-(transfer.address + done) % dma_word);
      std::uint32_t length = is_in_order ? dma_word : left - left % dma_word;
      if (to_boundary != 0 || left < dma_word)
        length = to_boundary != 0 ? std::min(to_boundary, left) : left;
      enqueue(transfer, done, length, transfer.is_fenced || (is_in_order && done > 0));
      done += length;
    }
  }
  ends_.push_back(enqueued_);
  return Verdict::accepted;
}

void DmaEngine::enqueue(const Transfer& transfer, std::uint32_t offset, std::uint32_t length,
                        bool is_fenced) {
  rte_iova_t source = transfer.address + offset;
  rte_iova_t target = reinterpret_cast<std::uintptr_t>(transfer.local) + offset;
  if (transfer.direction == Transfer::Direction::store) std::swap(source, target);
  const std::uint64_t flags = is_fenced ? RTE_DMA_OP_FLAG_FENCE : 0;
  if (rte_dma_copy(id_, dma_channel, source, target, length, flags) >= 0) {
    ++enqueued_;
  } else {
    ended_.has_failed = true;
  }
}

void DmaEngine::advance() {
  if (started_ != enqueued_ && rte_dma_submit(id_, dma_channel) == 0) started_ = enqueued_;
  constexpr std::uint16_t batch = 256;
  std::array<rte_dma_status_code, batch> statuses;
  for (std::uint16_t count = batch; count == batch && completed_ != enqueued_;) {
    std::uint16_t last = 0;
    count = rte_dma_completed_status(id_, dma_channel, batch, &last, statuses.data());
    completed_ += count;
    for (std::uint16_t i = 0; i < count; ++i)
      ended_.has_failed |= statuses[i] != RTE_DMA_STATUS_SUCCESSFUL;
  }
  for (; !ends_.empty() && ends_.front() <= completed_; ends_.drop_front(1)) ++ended_.count;
}

DmaEngine::Ended DmaEngine::poll() {
  advance();
  return ended_.count > 0 ? std::exchange(ended_, {}) : Ended{};
}

void DmaEngine::abort() {
  // rte_dmadev can cancel only by stopping the device, which is kept for one that has hung.
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  for (advance(); !ends_.empty(); advance()) {
    if (std::chrono::steady_clock::now() > deadline) {
      rte_dma_stop(id_);
      rte_dma_start(id_);
      started_ = completed_ = enqueued_;
      ended_.has_failed = true;
    }
    std::this_thread::yield();
  }
}

}  // namespace

std::unique_ptr<memory::CopyEngine> open_dma_engine(const std::string& name) {
  return std::make_unique<DmaEngine>(name);
}

}  // namespace spindrift::pci
