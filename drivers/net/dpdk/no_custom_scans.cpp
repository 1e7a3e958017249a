// On Hyper-V, and so on Azure, DPDK's vdev_netvsc asks to be called in every scan, and then takes
// each NetVSC interface that has no route, whatever the arguments say. The argument that stops it
// is an error where it is not installed. So the program defines the function by which it asks.
extern "C" [[gnu::visibility("default")]] int rte_vdev_add_custom_scan(void (* /*scan*/)(void*),
                                                                       void* /*argument*/) {
  return 0;
}
