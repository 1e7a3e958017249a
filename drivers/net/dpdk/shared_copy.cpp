#include "net/dpdk/eal.hpp"

bool spindrift::dpdk::is_private_copy() { return false; }
