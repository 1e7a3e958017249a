// The library that the provider loads for --in-process: a lab's engine inside an application.
#include <fmt/format.h>
#include <pthread.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <future>

#include "control/hosted_core.hpp"
#include "control/server.hpp"
#include "control/statistics.hpp"
#include "hosted_directory.hpp"
#include "lab.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"
#include "queue/hosted_engine.hpp"

namespace spindrift::app {
namespace {

/// For the last acknowledgements, which a peer needs if its own last send is to succeed.
constexpr Duration shortest_linger = 250ms;

std::string name_of(pid_t process) {
  std::string name;
  std::getline(std::ifstream{fmt::format("/proc/{}/comm", process)}, name);
  return fmt::format("process {} ({})", process, name);
}

class HostClaim final : public engine::Claim {
 public:
  /// The lab need not be ready until the first take().
  HostClaim(fabric::Trunk& trunk, std::uint32_t host, Lab* lab)
      : trunk_(trunk), host_{host}, lab_(lab) {}

  cm::Tenure tenure() const override {
    if (trunk_.holds(host_)) return cm::Tenure::ours;
    return trunk_.holder_of(host_) ? cm::Tenure::taken : cm::Tenure::free;
  }

  bool take() override {
    while (!trunk_.claim(host_)) {
      if (const auto holder = trunk_.holder_of(host_)) {
        os::log(fmt::format(
            "{} is held by {}; with --in-process each program needs a device of its own",
            lab_device_name(static_cast<std::uint32_t>(host_)), name_of(*holder)));
        return false;
      }
    }
    if (!bell_) {
      bell_.emplace(lab_->crew().poller(0), os::duplicate(trunk_.bell(host_).get()),
                    control::Crew::wake_tag, os::Poller::Trigger::edge);
    }
    return true;
  }

  void release() {
    bell_.reset();
    trunk_.release(host_);
  }

 private:
  fabric::Trunk& trunk_;
  fabric::HostId host_;
  Lab* lab_;
  std::optional<os::Poller::Watch> bell_;
};

class HostedLab final : public queue::HostedEngine {
 public:
  explicit HostedLab(const char* run_directory)
      : shared_(run_directory),
        options_(shared_.options()),
        trunk_(shared_.path(), options_.hosts),
        directory_(shared_.add_engine()),
        lab_(options_,
             {directory_, nullptr, &trunk_,
              [this](std::uint32_t host) { return &claims_.emplace_back(trunk_, host, &lab_); }}),
        server_(lab_.crew(), {directory_,
                              control::Lifetime::until_stopped,
                              {},
                              os::create_alarm(),
                              [this](const control::Server& /*server*/) { return statistics(); }}),
        core_(lab_.crew(), lab_.wiring(), ethdev::Eal::stand_in_for_first_thread) {}

  [[noreturn]] void run() {
    core_.run([this] {
      note_usage();
      server_.serve(Duration{});
      note_usage();
    });
  }

  const char* directory() const noexcept override { return directory_.c_str(); }
  void drive() noexcept override { core_.drive(); }
  void expect_absence() noexcept override { core_.expect_absence(); }
  void on_close() noexcept override { wind_down(false); }
  /// With the listener open here too, its socket would seem to be served after the parent's end.
  void forsake() noexcept override { ::close(server_.listener().get()); }

  void on_exit() {
    if (::getpid() == process_) wind_down(true);
  }

 private:
  std::string statistics() {
    return control::statistics_json(lab_.crew().engine(), server_, &lab_.fabric().counters());
  }

  void note_usage() {
    if (const auto usage = server_.usage(); usage > usage_) shared_.note(usage_ = usage);
  }

  void wind_down(bool is_exiting) {
    const auto is_done = [&] {
      if (!is_exiting && !server_.clients().empty()) return true;
      return lab_.fabric().is_empty() &&
             lab_.crew().engine().cores().front()->spray.retained.used == 0;
    };
    const fabric::Conditions& conditions = options_.conditions;
    core_.linger(shortest_linger + 4 * (conditions.delay + conditions.jitter), is_done, [this] {
      note_usage();
      HostedDirectory::leave_statistics(directory_, statistics());
      release_unused();
    });
  }

  void release_unused() {
    if (server_.cm_channel_count() > 0) return;
    const auto clients = server_.clients();
    const auto& devices = lab_.crew().engine().devices();
    for (std::size_t host = 0; host < devices.size(); ++host) {
      const auto uses_it = [&](const control::Client* client) {
        return &client->session().device() == devices[host].get();
      };
      if (std::ranges::none_of(clients, uses_it)) claims_[host].release();
    }
  }

  pid_t process_ = ::getpid();
  HostedDirectory shared_;
  LabOptions options_;
  fabric::Trunk trunk_;
  std::filesystem::path directory_;
  std::deque<HostClaim> claims_;
  Lab lab_;
  control::Server server_;
  control::HostedCore core_;
  HostedDirectory::Usage usage_ = HostedDirectory::Usage::nothing;
};

/// DPDK starts on this thread, and so pins nothing of the application's.
void be_the_engine(const char* run_directory, std::promise<HostedLab*> started) {
  ::pthread_setname_np(::pthread_self(), "spindrift");
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  std::optional<HostedLab> engine;
  try {
    engine.emplace(run_directory);
  } catch (const std::exception& error) {
    os::log(fmt::format("cannot start the engine: {}", error.what()));
  }
  ::setrlimit(RLIMIT_NOFILE, &files);  // DPDK raises it
  started.set_value(engine ? &*engine : nullptr);
  if (engine) engine->run();
}

HostedLab* start(const char* run_directory) {
  std::promise<HostedLab*> started;
  std::future<HostedLab*> engine = started.get_future();
  // Threads inherit their mask, and no signal of the application's may go to one of ours.
  sigset_t all;
  sigset_t original;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &original);
  try {
    std::thread{be_the_engine, run_directory, std::move(started)}.detach();
  } catch (const std::system_error& error) {
    os::log(fmt::format("cannot start the engine's thread: {}", error.what()));
    engine = {};
  }
  ::pthread_sigmask(SIG_SETMASK, &original, nullptr);
  return engine.valid() ? engine.get() : nullptr;
}

}  // namespace
}  // namespace spindrift::app

/// The linker sends DPDK's call here, so that the application keeps its name in the system log.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __wrap_openlog(const char* /*name*/, int /*options*/, int /*facility*/) {}

extern "C" [[gnu::visibility("default")]] spindrift::queue::HostedEngine* spindrift_start_engine(
    const char* run_directory) {
  // DPDK can start only once.
  static spindrift::app::HostedLab* const engine = spindrift::app::start(run_directory);
  if (engine != nullptr) std::atexit([] { engine->on_exit(); });
  return engine;
}
