#pragma once

#include <atomic>
#include <memory>

#include "memory/address_space.hpp"
#include "memory/keys.hpp"
#include "transport/memory.hpp"

namespace spindrift::memory {

/// One application's keys, and its address space. Several cores may use it at once.
class ClientMemory final : public transport::Memory {
 public:
  struct Hooks {
    std::function<void()> synchronize;  // The constructor of Keys describes it.
    /// A core calls this after the first copy, and when it finds the application gone.
    std::function<void()> on_change;
  };

  ClientMemory(std::unique_ptr<AddressSpace> space, Hooks hooks)
      : keys_(std::move(hooks.synchronize)),
        space_(std::move(space)),
        on_change_(std::move(hooks.on_change)) {}

  Keys& keys() { return keys_; }
  const Keys& keys() const { return keys_; }
  std::string_view method() const { return space_->method(); }
  void expect_faults() { space_->expect_faults(); }
  /// There is a gate once a region with a page map has been registered.
  void set_gate(abi::CopyGate& gate) { gate_ = &gate; }
  bool is_gone() const { return gone_; }
  /// No copy may be under way.
  void set_gone() {
    if (!gone_.exchange(true)) on_change_();
  }
  bool was_touched() const { return touched_; }

  transport::MaybeAddress translate(KeyUser user, const transport::Sge& sge,
                                    unsigned access) const override {
    return keys_.translate(user, sge, access);
  }
  bool bind(KeyUser user, const transport::WindowBinding& binding) override {
    return keys_.bind(user, binding);
  }
  bool invalidate(KeyUser user, std::uint32_t key) override { return keys_.invalidate(user, key); }

  transport::CopyProgress copy(std::span<const Copy> batch, transport::Urgency urgency) override;

 private:
  /// Returns how much of the batch lies on pages that have not left, and why it stops there.
  static transport::CopyProgress allowed_part(std::span<const Copy> batch,
                                              transport::Urgency urgency);
  transport::CopyProgress copy_with_care(std::span<const Copy> batch, abi::CopyGate::View view,
                                         transport::Urgency urgency);

  Keys keys_;
  std::unique_ptr<AddressSpace> space_;
  std::function<void()> on_change_;
  std::atomic<abi::CopyGate*> gate_ = nullptr;
  std::atomic<bool> gone_ = false;
  std::atomic<bool> touched_ = false;
};

}  // namespace spindrift::memory
