#pragma once

#include <termios.h>

#include <csignal>
#include <string>

#include "base/non_movable.hpp"
#include "base/units.hpp"
#include "os/descriptor.hpp"

namespace spindrift::app::inspect {

/// Takes over the whole terminal, and leaves it as it was.
class Terminal : NonMovable {
 public:
  enum class Event : std::uint8_t { timeout, redraw, quit };

  Terminal();
  ~Terminal();

  /// Cuts off what does not fit. Lines that start with a tab are headings.
  static void show(const std::string& text);
  Event wait(Duration longest);

 private:
  void enter();
  void leave() const;
  Event on_signal();

  termios original_{};
  os::Descriptor signals_;
};

}  // namespace spindrift::app::inspect
