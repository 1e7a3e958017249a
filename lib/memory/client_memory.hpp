#pragma once

#include <memory>
#include <vector>

#include "memory/address_space.hpp"
#include "memory/regions.hpp"
#include "transport/memory.hpp"

namespace spindrift::memory {

/// One application's regions, and the line of copies waiting to cross into or out of them.
class ClientMemory final : public transport::Memory {
 public:
  explicit ClientMemory(std::unique_ptr<AddressSpace> space) : space_(std::move(space)) {}

  Regions& regions() { return regions_; }
  const Regions& regions() const { return regions_; }
  std::string_view method() const { return space_->method(); }

  std::optional<std::uint64_t> translate(transport::DomainId domain, const transport::Range& range,
                                         unsigned access) const override {
    return regions_.translate(domain, range, access);
  }
  void submit(transport::CopyJob job, std::span<const Copy> copies) override;

  /// Hands the line to the address space as one batch, and reports the jobs that finish.
  /// Returns whether any did.
  bool run();
  /// Runs until no copy refers to the application's memory.
  void drain();
  bool is_idle() const { return jobs_.empty(); }
  bool is_gone() const { return gone_; }

 private:
  struct Entry {
    transport::CopyJob job;
    std::size_t copies = 0;  // that have not finished
    transport::CopyOutcome outcome = transport::CopyOutcome::done;
  };

  std::size_t report(std::size_t finished_copies);
  void cancel(const transport::CopyListener* listener);

  Regions regions_;
  std::unique_ptr<AddressSpace> space_;
  std::vector<Entry> jobs_;
  std::vector<Copy> copies_;
  bool gone_ = false;
};

}  // namespace spindrift::memory
