#pragma once

#include <string>

#include "os/descriptor.hpp"
#include "wire/packet.hpp"

namespace spindrift::dpdk {

/// The kernel's interface to a port that DPDK owns. An interface that this object creates ends with
/// it. One that was there before stays, with its addresses and routes.
class Tap {
 public:
  explicit Tap(const std::string& name);

  int descriptor() const { return file_.get(); }
  void set_carrier(bool has_carrier) const;
  /// Any core may call this. A frame that the kernel refuses is lost.
  void give(wire::ByteView frame) const;
  /// Returns the size of the kernel's next frame, or 0.
  std::size_t take(std::span<std::uint8_t> into) const;

 private:
  os::Descriptor file_;
};

}  // namespace spindrift::dpdk
