// What a private copy of DPDK gets in place of the parts that would reach for the host.
#include <numa.h>
#include <numaif.h>

#include <cstdlib>

#include "net/dpdk/eal.hpp"

bool spindrift::dpdk::is_private_copy() { return true; }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

/// DPDK takes itself for the shared one if the application has that, and then loads its drivers.
int __wrap_eal_plugins_init() { return 0; }

/// No driver here uses VFIO. DPDK would need /sys/module to look for it, and would complain in a
/// container whose host has it.
int __wrap_rte_eal_check_module(const char* /*name*/) { return 0; }

/// DPDK uses libnuma only to place hugepages, and calls none of the rest after this answer.
int numa_available() { return -1; }
bitmask* numa_allocate_nodemask() { std::abort(); }
void numa_bitmask_free(bitmask* /*mask*/) { std::abort(); }
void numa_set_localalloc() { std::abort(); }
void numa_set_preferred(int /*node*/) { std::abort(); }
long get_mempolicy(int* /*mode*/, unsigned long* /*nodes*/, unsigned long /*count*/,
                   void* /*address*/, unsigned /*flags*/) {
  std::abort();
}
long set_mempolicy(int /*mode*/, const unsigned long* /*nodes*/, unsigned long /*count*/) {
  std::abort();
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
