// ThreadSanitizer cannot see into DPDK, where a buffer passes from one core to the next.
#pragma once

namespace spindrift::dpdk {

#ifdef SPINDRIFT_THREAD_SANITIZER
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
inline void note_taken(void* buffer) { __tsan_acquire(buffer); }
inline void note_given_up(void* buffer) { __tsan_release(buffer); }
#else
inline void note_taken(void* /*buffer*/) {}
inline void note_given_up(void* /*buffer*/) {}
#endif

}  // namespace spindrift::dpdk
