#include "node/detach.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <algorithm>

#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::node {

void detach(const char* name, const std::vector<int>& kept) {
  ::setsid();
  ::prctl(PR_SET_NAME, name);
  for (const int descriptor : os::open_descriptors()) {
    if (descriptor > STDERR_FILENO && std::ranges::count(kept, descriptor) == 0)
      ::close(descriptor);
  }
  os::check(::chdir("/"), "chdir");
  silence(STDIN_FILENO);
  silence(STDOUT_FILENO);
}

void silence(int descriptor) {
  const os::Descriptor null{os::check(::open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null")};
  ::dup2(null.get(), descriptor);
}

}  // namespace spindrift::node
