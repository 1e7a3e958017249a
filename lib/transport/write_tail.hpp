// Applications poll the end of a WRITE, and no bulk copy promises an order of its own. So these are
// stores of their own, each in one piece and after all that lies before it:
//
//   the body | the last aligned eight bytes | a few between | the aligned 1, 2 or 4 that end it
//
// A WRITE that ends on a multiple of eight has only the first two.
#pragma once

#include <array>
#include <cstdint>

#include "transport/work_request.hpp"

namespace spindrift::transport {

class WriteTail {
 public:
  struct Progress {
    std::uint32_t done;  // So many bytes of the WRITE lie before this stretch.
    std::uint32_t size;  // The stretch has so many bytes.
    std::uint32_t left;  // So many lie between its start and the end of the WRITE.
  };

  /// `list` stores the stretch at `address`. Its part of the tail is taken off and put back as
  /// words. A word that the stretch leaves unfinished waits here for the next.
  void split(CopyList& list, MaybeAddress address, Progress progress);

 private:
  std::array<std::uint8_t, sizeof(std::uint64_t)> word_{};
};

}  // namespace spindrift::transport
