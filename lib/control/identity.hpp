#pragma once

#include <sys/types.h>

#include <vector>

#include "os/descriptor.hpp"

namespace spindrift::control {

/// Who a client was when it connected.
struct Identity {
  static Identity of(const os::Descriptor& socket);

  uid_t user;
  std::vector<gid_t> groups;
};

}  // namespace spindrift::control
