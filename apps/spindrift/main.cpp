#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "command_line.hpp"
#include "config/usage_error.hpp"
#include "launch/child.hpp"
#include "os/log.hpp"

namespace spindrift::app {
namespace {

constexpr int usage_status = 2;

/// A closed standard descriptor would otherwise be given to a socket, and later written to.
void occupy_standard_descriptors() {
  for (int descriptor = 0; descriptor <= STDERR_FILENO; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

int complain(const std::exception& error, int status) {
  os::log(error.what());
  return status;
}

}  // namespace
}  // namespace spindrift::app

int main(int argc, char** argv) {
  using namespace spindrift;
  using namespace spindrift::app;
  try {
    occupy_standard_descriptors();
    return run_command_line(argc, argv) ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const config::UsageError& error) {
    return complain(error, usage_status);
  } catch (const launch::CommandError& error) {
    return complain(error, error.status());
  } catch (const std::exception& error) {
    return complain(error, EXIT_FAILURE);
  }
}
