#pragma once

namespace spindrift {

/// Base of objects that others point to, and which therefore neither copy nor move.
class NonMovable {
 public:
  NonMovable(const NonMovable&) = delete;
  NonMovable(NonMovable&&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;
  NonMovable& operator=(NonMovable&&) = delete;

 protected:
  NonMovable() = default;
  ~NonMovable() = default;
};

/// Base of abstract interfaces.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface(Interface&&) = delete;
  Interface& operator=(const Interface&) = delete;
  Interface& operator=(Interface&&) = delete;
  virtual ~Interface() = default;
};

}  // namespace spindrift
