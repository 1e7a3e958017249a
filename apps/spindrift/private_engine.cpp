#include "private_engine.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "control/statistics.hpp"
#include "control/sysfs_tree.hpp"
#include "ethdev/eal.hpp"
#include "ethdev/lab_network.hpp"
#include "os/entropy.hpp"
#include "paused_clock.hpp"

namespace spindrift::app {
namespace {

/// What congestion control plans for on a link with no limit: about what one core can fill.
constexpr BitRate unlimited_rate = BitRate::gigabits(40);
/// How long a busy engine may leave its socket unread.
constexpr Duration control_interval = 200us;
/// A sleep costs about this much, so the engine spins through a shorter one.
constexpr Duration shortest_sleep = 15us;
constexpr std::size_t dpdk_own_megabytes = 32;

/// Leaves the user's terminal and files, so that neither waits for the engine nor disturbs it.
void detach(std::initializer_list<int> kept) {
  ::setsid();
  ::prctl(PR_SET_NAME, "spindrift-engine");
  std::vector<int> inherited;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : inherited) {
    if (descriptor > STDERR_FILENO && std::ranges::count(kept, descriptor) == 0)
      ::close(descriptor);
  }
  os::check(::chdir("/"), "chdir");
  ::umask(022);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

void silence(int descriptor) {
  const os::Descriptor null{os::check(::open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null")};
  ::dup2(null.get(), descriptor);
}

/// The launcher has blocked these already, and DPDK's threads inherit that.
os::Descriptor stop_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) ::sigaddset(&signals, signal);
  return os::Descriptor{os::check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd")};
}

/// Applications spin, so a woken engine has to take a core from one. Linux 6.12 and later let a
/// thread do that, with no privilege, if it asks for short time slices.
void ask_for_prompt_wakeups() {
  struct SchedulingAttributes {
    std::uint32_t size = sizeof(SchedulingAttributes);
    std::uint32_t policy = SCHED_OTHER;
    std::uint64_t flags = 0;
    std::int32_t nice = 0;
    std::uint32_t priority = 0;
    std::uint64_t runtime_ns = 100'000;
    std::uint64_t deadline_ns = 0;
    std::uint64_t period_ns = 0;
  };
  const SchedulingAttributes attributes{.nice = ::getpriority(PRIO_PROCESS, 0)};
  if (::sched_getscheduler(0) == SCHED_OTHER) ::syscall(SYS_sched_setattr, 0, &attributes, 0);
  ::prctl(PR_SET_TIMERSLACK, 1000);
}

std::size_t buffers_for(const LabOptions& options) {
  const engine::BufferLimits limits;
  // A frame in the fabric is usually one that its sender retains, so this is ample.
  return limits.retained.limit + limits.early.limit + fabric::Fabric::capacity +
         options.hosts * ethdev::LabNetwork::frames_per_cable;
}

engine::DeviceConfig device_config(const LabOptions& options, std::uint32_t host,
                                   const fabric::Fabric& fabric) {
  return {.name = fmt::format("spindrift{}", host),
          .address = lab_address(host),
          .mtu = options.mtu,
          .spray = options.spray,
          .link = {.rate = options.conditions.rate.value_or(unlimited_rate),
                   .packet_size = transport::mtu_bytes(options.mtu)},
          .create_controller = options.create_controller,
          .has_route = [&fabric](const wire::IpAddress& peer) { return fabric.has_host(peer); }};
}

void poll_until_unwanted(engine::Engine& engine, ethdev::LabNetwork& network,
                         control::Server& server, PausedClock& clock) {
  Instant last_served = clock.now();
  for (bool wanted = true; wanted;) {
    const bool engine_worked = engine.poll();
    const Instant now = clock.now();
    const bool worked = network.pump(now) || engine_worked;
    const Instant next = worked ? now : std::min(engine.next_deadline(), network.next_deadline());
    if (next - now >= shortest_sleep) {
      const auto limit = next == never ? std::nullopt : std::optional{next - now};
      if (engine.fall_asleep()) {
        clock.expect_sleep(limit);
        server.serve(limit);
      }
      engine.wake_up();
    } else if (now - last_served >= control_interval) {
      server.serve(Duration{});
    } else {
      continue;
    }
    last_served = clock.now();
    wanted = server.is_wanted();
  }
}

void serve(const LabOptions& options, control::Lifetime lifetime,
           const std::filesystem::path& directory, os::Descriptor founder, os::Descriptor pcap) {
  const std::filesystem::path sysfs = control::sysfs_root(directory);
  std::filesystem::create_directory(sysfs);
  const std::size_t buffers = buffers_for(options);
  const ethdev::Eal eal{ethdev::MbufPool::megabytes_for(buffers) + dpdk_own_megabytes, sysfs};
  ethdev::MbufPool pool{buffers};
  PausedClock clock;
  std::optional<fabric::PcapWriter> capture;
  if (pcap) capture.emplace(std::move(pcap));
  fabric::Fabric fabric{options.conditions, pool, options.seed.value_or(os::random_bits()),
                        clock.now()};
  ethdev::LabNetwork network{pool, fabric, capture ? &*capture : nullptr};
  engine::Engine engine{clock, pool, os::random_bits()};
  for (std::uint32_t host = 0; host < options.hosts; ++host) {
    engine.add_device(device_config(options, host, fabric), network.add_host(lab_address(host)));
  }
  control::write_sysfs_tree(sysfs, engine);
  const auto statistics = [&](const control::Server& server) {
    return control::statistics_json(engine, server, fabric.counters());
  };
  control::Server server{engine,
                         {directory, lifetime, std::move(founder), stop_signals(), statistics}};
  // The directory's own permissions say who may come in.
  std::filesystem::permissions(directory / queue::socket_name, std::filesystem::perms{0666});
  // A shared engine may outlive the command whose standard error this is.
  if (lifetime == control::Lifetime::with_last_user) silence(STDERR_FILENO);
  ask_for_prompt_wakeups();
  poll_until_unwanted(engine, network, server, clock);
  if (const auto failure = capture ? capture->flush() : std::error_code{}) {
    throw std::system_error(failure, "--pcap");
  }
}

}  // namespace

wire::IpAddress lab_address(std::uint32_t host) {
  return wire::IpAddress::v4(INADDR_LOOPBACK + host);
}

LeasedEngine start_private_engine(const LabOptions& options, control::Lifetime lifetime,
                                  const control::RunDirectory& directory, os::Descriptor pcap) {
  auto [ours, theirs] = os::socket_pair();
  const pid_t process = os::check(::fork(), "fork");
  if (process == 0) {
    int status = EXIT_SUCCESS;
    try {
      detach({theirs.get(), pcap.get(), directory.lock().get()});
      silence(STDIN_FILENO);
      silence(STDOUT_FILENO);
      serve(options, lifetime, directory.path(), std::move(theirs), std::move(pcap));
    } catch (const std::exception& error) {
      fmt::print(stderr, "spindrift: engine: {}\n", error.what());
      status = EXIT_FAILURE;
    }
    directory.remove();
    ::_exit(status);
  }
  theirs = {};
  LeasedEngine started{process, queue::Connection{std::move(ours)}};
  try {
    started.lease.call(queue::TakeLease{});
  } catch (const std::system_error&) {
    ::waitpid(process, nullptr, 0);
    directory.remove();
    throw std::runtime_error("the engine did not start");
  }
  return started;
}

}  // namespace spindrift::app
