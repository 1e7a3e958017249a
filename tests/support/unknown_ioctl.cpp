// Preloaded under qemu-user 7, which refuses an ioctl that it does not know with ENOSYS. Linux says
// ENOTTY, and libibverbs goes on only after that.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long request,
                                                    void* argument) {
  const long result = ::syscall(SYS_ioctl, descriptor, request, argument);
  if (result < 0 && errno == ENOSYS) errno = ENOTTY;
  return static_cast<int>(result);
}
