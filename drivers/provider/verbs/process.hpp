// What the provider keeps for the whole process.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "abi/in_process_engine.hpp"
#include "client/connection.hpp"
#include "provider/verbs/cm_ledger.hpp"

namespace spindrift::verbs {

/// Never destroyed, since a context may be closed from an application's exit handler. No other
/// thread has it locked in the child of a fork.
struct Process {
  static Process& get();

  /// To the engine, which it first starts if that is to be in this process. Takes the mutex locked.
  client::Connection connect();

  std::mutex mutex;
  /// It guards the list of libibverbs' copies, and comes after the other. DPDK's drivers may list
  /// devices on an engine's thread while that starts, and the other is then held.
  std::mutex libraries_mutex;
  std::mutex objects_mutex;  // It guards the contexts' lists of objects, and comes last.
  std::map<int, ibv_context*> contexts;  // by command descriptor
  std::optional<client::Connection> cm;  // made on first use, and again in a child
  CmLedger cm_ledger;
  bool may_have_lost_devices = false;
  std::atomic<bool> has_connected = false;  // through rdma_cm
  /// A forked child has none, and is an ordinary client of its parent's.
  abi::InProcessEngine* in_process = nullptr;
  std::string hosted_directory;
  static inline std::atomic<unsigned> forks;
};

/// Differs between a parent and its child, and takes no system call to read.
inline unsigned fork_generation() { return Process::forks.load(std::memory_order_relaxed); }

/// Where the environment says that the engine is, or null.
const char* run_directory();

}  // namespace spindrift::verbs
