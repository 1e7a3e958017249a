// The memory of the process that the engine itself runs in.
#pragma once

#include <atomic>
#include <memory>

#include "memory/address_space.hpp"

namespace spindrift::memory {

void copy_directly(const Copy& copy);

/// Copies directly, on one core. Catching a fault would take one of the application's signals, so
/// once faults are to be expected it leaves all copies to `careful`, if there is one.
class OwnSpace final : public AddressSpace {
 public:
  explicit OwnSpace(std::unique_ptr<AddressSpace> careful) : careful_(std::move(careful)) {}

  Progress copy(std::span<const Copy> batch) override;
  std::string_view method() const override { return is_direct_ ? "direct" : careful_->method(); }
  void expect_faults() override { is_direct_ = careful_ == nullptr; }

 private:
  std::unique_ptr<AddressSpace> careful_;
  std::atomic<bool> is_direct_ = true;
};

}  // namespace spindrift::memory
