// The library that the provider loads for --in-process: an engine inside an application.
#include <fmt/format.h>
#include <pthread.h>
#include <sys/resource.h>

#include <future>

#include "abi/in_process_engine.hpp"
#include "control/server.hpp"
#include "control/statistics.hpp"
#include "host/in_process/in_process_core.hpp"
#include "host/process/address_space.hpp"
#include "net/dpdk/eal.hpp"
#include "node/in_process/backend.hpp"
#include "os/alarm.hpp"
#include "os/blocked_signals.hpp"
#include "os/log.hpp"
#include "runtime/linger.hpp"

namespace spindrift::node {
namespace {

class LoadedEngine final : public abi::InProcessEngine {
 public:
  explicit LoadedEngine(const char* run_directory)
      : shared_(run_directory),
        seat_(shared_.add_engine()),
        network_((shared_.has_config() ? take_interfaces : join_lab)(shared_, seat_.path)),
        engine_(network_->runtime().engine()),
        server_(network_->runtime(),
                {seat_.path,
                 control::Lifetime::until_stopped,
                 {},
                 os::create_alarm(),
                 [this](const auto& /*server*/, const auto& viewer, const auto& wanted) {
                   return statistics(viewer, wanted);
                 },
                 host::open_address_space}),
        core_(network_->runtime(), network_->pollers(), dpdk::Eal::stand_in_for_first_thread) {
    shared_.share(seat_.path / abi::socket_name, std::filesystem::perms{0666});
    network_->add_watches(server_);
  }

  [[noreturn]] void run() {
    core_.run([this] {
      note_usage();
      server_.serve(Duration{});
      note_usage();
      if (!server_.is_wanted()) retire();
      if (is_leaving_) time_to_leave_ = is_drained() ? Duration{} : linger_time();
    });
  }

  const char* directory() const noexcept override { return seat_.path.c_str(); }
  void drive() noexcept override { core_.drive(); }
  void expect_absence() noexcept override { core_.expect_absence(); }
  void on_close() noexcept override { wind_down(false); }
  void forsake() noexcept override {
    if (has_retired_) return;
    server_.forsake();
    network_->forsake();
  }

  /// The caller may be a signal handler, so the work is left to the engine's thread.
  void on_immediate_exit() noexcept override {
    if (::getpid() != process_ || has_retired_) return;
    is_leaving_ = true;
    const auto start = std::chrono::steady_clock::now();
    while (std::chrono::steady_clock::now() - start < time_to_leave_.load()) {
      core_.expect_absence();
      network_->runtime().call_first();
      std::this_thread::sleep_for(100us);
    }
  }

  void on_exit() {
    if (::getpid() == process_) wind_down(true);
  }

 private:
  std::string statistics(const control::Viewer& viewer, const abi::ReadStatistics& wanted = {}) {
    const fabric::Fabric* fabric = network_->fabric();
    return control::statistics_json(engine_, server_, viewer, wanted,
                                    fabric != nullptr ? &fabric->counters() : nullptr);
  }

  void note_usage() {
    if (const auto usage = server_.usage(); usage > usage_) shared_.note(usage_ = usage);
  }

  /// Gives the interfaces back to a daemon. The thread keeps its turn, so the core never runs
  /// again.
  [[noreturn]] void retire() {
    has_retired_ = true;
    os::log("a daemon has taken its interface back, so this program's engine ends");
    server_.close();
    network_->forsake();
    for (;;) ::pause();
  }

  bool is_drained() const {
    const fabric::Fabric* fabric = network_->fabric();
    return (fabric == nullptr || fabric->is_empty()) && runtime::has_nothing_in_flight(engine_);
  }

  Duration linger_time() const { return runtime::linger_time(engine_) + 4 * network_->delay(); }

  void wind_down(bool is_exiting) {
    if (has_retired_) return;
    const auto is_done = [&] {
      return (!is_exiting && !server_.clients().empty()) || is_drained();
    };
    // Only a turn shows how long the paths are.
    Duration rest{};
    core_.linger(runtime::min_linger, is_done, [&] { rest = linger_time() - runtime::min_linger; });
    core_.linger(std::max(rest, runtime::min_linger), is_done, [this] {
      note_usage();
      seat_.leave_statistics(statistics({server_.own_listener(), 0}));
      network_->settle(devices_in_use());
    });
  }

  std::vector<bool> devices_in_use() const {
    const auto clients = server_.clients();
    std::vector<bool> each;
    for (const auto& device : engine_.devices()) {
      const auto uses_it = [&](const control::Client* client) {
        return &client->session().device() == device.get();
      };
      each.push_back(server_.cm_channel_count() > 0 || std::ranges::any_of(clients, uses_it));
    }
    return each;
  }

  pid_t process_ = ::getpid();
  InProcessDirectory shared_;
  InProcessDirectory::Seat seat_;
  std::unique_ptr<Backend> network_;
  engine::Engine& engine_;
  control::Server server_;
  host::InProcessCore core_;
  std::atomic<bool> has_retired_ = false;
  std::atomic<bool> is_leaving_ = false;
  std::atomic<Duration> time_to_leave_ = runtime::min_linger;
  InProcessDirectory::Usage usage_ = InProcessDirectory::Usage::nothing;
};

/// DPDK starts on this thread, and so pins nothing of the application's.
void be_the_engine(const char* run_directory, std::promise<LoadedEngine*> started) {
  ::pthread_setname_np(::pthread_self(), "spindrift");
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  std::optional<LoadedEngine> engine;
  try {
    engine.emplace(run_directory);
    ::setrlimit(RLIMIT_NOFILE, &files);  // DPDK raises it
  } catch (...) {
    ::setrlimit(RLIMIT_NOFILE, &files);
    return started.set_exception(std::current_exception());
  }
  started.set_value(&*engine);
  engine->run();
}

LoadedEngine* start(const char* run_directory) {
  std::promise<LoadedEngine*> started;
  std::future<LoadedEngine*> engine = started.get_future();
  {
    const os::BlockedSignals blocked;
    std::thread{be_the_engine, run_directory, std::move(started)}.detach();
  }
  return engine.get();
}

}  // namespace
}  // namespace spindrift::node

/// The linker sends DPDK's call here, so that the application keeps its name in the system log.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __wrap_openlog(const char* /*name*/, int /*options*/, int /*facility*/) {}

extern "C" [[gnu::visibility("default")]] spindrift::abi::InProcessEngine* spindrift_start_engine(
    const char* run_directory) {
  try {
    // After a failure the next call tries again, since an interface may have come free.
    static spindrift::node::LoadedEngine* const engine = spindrift::node::start(run_directory);
    std::atexit([] { engine->on_exit(); });
    return engine;
  } catch (const std::exception& error) {
    spindrift::os::log(fmt::format("cannot start the engine: {}", error.what()));
    const auto* refusal = dynamic_cast<const std::system_error*>(&error);
    errno = refusal != nullptr && refusal->code().value() == EBUSY ? EBUSY : ENODEV;
    return nullptr;
  }
}
