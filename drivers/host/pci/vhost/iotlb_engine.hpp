#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/ring_deque.hpp"
#include "host/pci/vhost/demands.hpp"
#include "host/pci/vhost/iotlb.hpp"
#include "memory/copy_engine.hpp"
#include "os/descriptor.hpp"

namespace spindrift::pci::vhost {

/// Turns a transfer's I/O addresses into this process's own. The core then copies at once, unless
/// there is a mover to do so.
class IotlbEngine final : public memory::CopyEngine {
 public:
  /// The alarm wakes the function's thread.
  IotlbEngine(const Iotlb& iotlb, Demands& demands, const os::Descriptor& alarm,
              std::unique_ptr<memory::CopyEngine> mover);

  Verdict submit(const memory::Transfer& transfer) override;
  Ended poll() override;
  void abort() override;

  // The function's thread calls these two, once it has removed translations.

  void begin_drain();
  /// Whether every copy that could have used one has ended. If not, the alarm will ring.
  bool has_drained() const;

 private:
  static constexpr std::size_t max_pieces = memory::Transfer::max_length / io_page + 1;
  static constexpr std::size_t max_under_way = 1024;

  Verdict translate(const memory::Transfer& transfer);
  Verdict demand(AddressRange pages, bool is_write);
  void feed_mover();
  void count_moved();
  void publish_progress();

  const Iotlb& iotlb_;
  Demands& demands_;
  const os::Descriptor& alarm_;
  std::unique_ptr<memory::CopyEngine> mover_;

  /// These are the latest transfer's. Those from `next_piece_` on wait for room in the mover.
  std::array<memory::Transfer, max_pieces> pieces_{};
  std::size_t piece_count_ = 0;
  std::size_t next_piece_ = 0;
  std::uint64_t pieces_given_ = 0;
  std::uint64_t pieces_moved_ = 0;
  RingDeque<std::uint64_t> ends_;  // Each transfer has ended when `pieces_moved_` reaches this.
  Ended unreported_;
  std::uint64_t accepted_ = 0;
  std::size_t next_victim_ = 0;

  /// It is `accepted_`, plus one from before submit() reads the IOTLB until it has its verdict.
  std::atomic<std::uint64_t> begun_ = 0;
  std::atomic<std::uint64_t> ended_ = 0;
  /// A drain waits for so many transfers to end. The core zeroes it when they have.
  std::atomic<std::uint64_t> awaited_ = 0;
};

}  // namespace spindrift::pci::vhost
