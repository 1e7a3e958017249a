#include "net/dpdk/eal.hpp"

#include <fmt/format.h>
#include <rte_bus.h>
#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <sched.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <utility>

#include "net/dpdk/adapters.hpp"
#include "net/dpdk/interrupt_thread.hpp"
#include "os/error.hpp"
#include "os/scheduling.hpp"

// DPDK exports this for its drivers, whose headers distributions do not install.
extern "C" void rte_bus_unregister(rte_bus* bus);

namespace spindrift::dpdk {
namespace {

constexpr std::size_t own_megabytes = 32;

/// The variable is restored afterwards, because the environment may be an application's.
class TemporaryVariable : NonMovable {
 public:
  TemporaryVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  ~TemporaryVariable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

bool gives(const Eal::Options& options, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    return std::ranges::any_of(options.arguments,
                               [&](const std::string& word) { return word.starts_with(name); });
  });
}

bool names_cpus(const Eal::Options& options) { return gives(options, {"-l", "-c", "--lcores"}); }

std::vector<std::string> memory_arguments(const Eal::Options& options) {
  if (!gives(options, {"--no-huge"})) {
    if (gives(options, {"--in-memory", "--socket-", "--huge-", "--file-prefix"})) return {};
    if (options.hugepages) return {"--in-memory"};
  }
  // A pool sets whole small pages aside for each buffer, though it does not touch them all.
  return {"--no-huge", "--no-shconf", "--iova-mode=va",
          fmt::format("-m{}", 2 * options.megabytes + own_megabytes)};
}

bool names_device_on(Bus bus, const Eal::Options& options) {
  return std::ranges::count(options.devices, bus, bus_of) +
             std::ranges::count(devices_allowed_by(options.arguments), bus, bus_of) >
         0;
}

std::vector<std::string> arguments_for(const Eal::Options& options) {
  std::vector<std::string> words{"spindrift", "--log-level=*:error"};
  const std::filesystem::path socket = options.scratch / "dpdk/rte/dpdk_telemetry.v2";
  if (!options.telemetry || socket.native().size() >= sizeof(sockaddr_un::sun_path))
    words.emplace_back("--no-telemetry");
  if (!names_cpus(options))
    words.push_back(fmt::format("--lcores=0@{}", std::max(::sched_getcpu(), 0)));
  std::ranges::move(memory_arguments(options), std::back_inserter(words));
  for (const std::string& device : options.devices)
    words.push_back((bus_of(device) == Bus::virtual_device ? "--vdev=" : "--allow=") + device);
  // A bus with no device named on it would offer all of its own.
  if (!names_device_on(Bus::pci, options)) words.emplace_back("--no-pci");
  if (!names_device_on(Bus::auxiliary, options) && rte_bus_find_by_name("auxiliary") != nullptr)
    words.emplace_back("--allow=auxiliary:");
  words.insert(words.end(), options.arguments.begin(), options.arguments.end());
  return words;
}

std::vector<unsigned> cpus_of_lcores() {
  std::vector<unsigned> cpus;
  unsigned lcore = 0;
  RTE_LCORE_FOREACH(lcore) {
    const rte_cpuset_t set = rte_lcore_cpuset(lcore);
    unsigned first = 0;
    while (first < CPU_SETSIZE && !CPU_ISSET(first, &set)) ++first;
    cpus.push_back(first);
  }
  return cpus;
}

}  // namespace

std::size_t free_hugepage_megabytes() {
  constexpr std::string_view prefix = "hugepages-";  // The size in kB follows it.
  std::size_t kilobytes = 0;
  std::error_code none;
  for (const auto& size : std::filesystem::directory_iterator{"/sys/kernel/mm/hugepages", none}) {
    std::size_t free = 0;
    std::ifstream{size.path() / "free_hugepages"} >> free;
    kilobytes += free * std::stoul(size.path().filename().string().substr(prefix.size()));
  }
  return kilobytes / 1024;
}

Eal::Eal(const Options& options) {
  // DPDK would say only that it cannot set up VFIO, even where no adapter is wanted.
  if (!is_private_copy() && !std::filesystem::exists("/sys/module")) {
    throw std::runtime_error(
        "DPDK cannot start without /sys/module; mount sysfs, or give systemd-nspawn "
        "--bind-ro=/sys/module");
  }
  if (!std::filesystem::exists("/sys/devices/system/cpu"))
    throw std::runtime_error("DPDK cannot start without /sys/devices/system/cpu; mount sysfs");
  const std::vector<unsigned> allowed = os::allowed_cpus();
  std::vector<std::string> words = arguments_for(options);
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());

  // VMBus has no list of allowed devices, and would take those that another program uses.
  rte_bus* const vmbus = rte_bus_find_by_name("vmbus");
  if (vmbus != nullptr && !names_device_on(Bus::vmbus, options)) rte_bus_unregister(vmbus);

  const TemporaryVariable scratch{"RUNTIME_DIRECTORY", options.scratch};
  rte_openlog_stream(stderr);
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) {
    if (is_private_copy() && !options.arguments.empty())
      fail(fmt::format("cannot start DPDK with those arguments ({})", bundle_drivers));
    fail("cannot start DPDK");
  }
  if (names_cpus(options)) named_cpus_ = cpus_of_lcores();
  os::run_only_on(allowed);  // An engine that shares its CPUs has to be free to move.
}

Eal::~Eal() {
  retire_interrupt_thread();
  rte_eal_cleanup();
}

double Eal::cycles_per_second() { return static_cast<double>(rte_get_tsc_hz()); }

void Eal::adopt_thread() {
  struct Registration : NonMovable {
    Registration() {
      if (rte_thread_register() != 0) fail("cannot register a thread");
    }
    ~Registration() { rte_thread_unregister(); }
  };
  thread_local const Registration registration;
}

void Eal::stand_in_for_first_thread() { RTE_PER_LCORE(_lcore_id) = 0; }

void fail(const std::string& what) {
  throw std::runtime_error(fmt::format("{}: {}", what, rte_strerror(rte_errno)));
}

void check(int result, const std::string& what) {
  if (result < 0) spindrift::fail(-result, what);
}

}  // namespace spindrift::dpdk
