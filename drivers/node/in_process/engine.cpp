// The library that the provider loads for --in-process: an engine inside an application.
#include <fmt/format.h>
#include <pthread.h>
#include <sys/resource.h>

#include <future>

#include "abi/in_process_engine.hpp"
#include "host/in_process/in_process_core.hpp"
#include "host/process/address_space.hpp"
#include "monitor/statistics.hpp"
#include "net/dpdk/eal.hpp"
#include "node/in_process/backends.hpp"
#include "node/node.hpp"
#include "os/alarm.hpp"
#include "os/blocked_signals.hpp"
#include "os/futex.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"
#include "runtime/linger.hpp"

namespace spindrift::node {
namespace {

using runtime::Linger;

/// The engine has two threads: the control thread, and the core's stand-in.
class LoadedEngine final : public abi::InProcessEngine {
 public:
  explicit LoadedEngine(const char* run_directory)
      : shared_(run_directory),
        seat_(shared_.add_engine()),
        backend_((shared_.has_config() ? take_interfaces : join_lab)(shared_, seat_.path)),
        node_(*backend_),
        server_(node_.runtime(), {seat_.path,
                                  control::Lifetime::until_stopped,
                                  {},
                                  os::create_alarm(),
                                  host::open_address_space,
                                  node_.fabric_counters()}),
        core_(node_.runtime().loop(0), dpdk::Eal::stand_in_for_first_thread) {
    shared_.share(seat_.path / abi::socket_name, std::filesystem::perms{0666});
    backend_->attach(server_);
    node_.runtime().set_running(true);
    std::thread{[this] { serve(); }}.detach();
  }

  /// The thread keeps the core when the engine has retired, so that it never runs again.
  [[noreturn]] void stand_in() {
    core_.run();
    for (;;) ::pause();
  }

  const char* directory() const noexcept override { return seat_.path.c_str(); }
  void drive() noexcept override { core_.drive(); }
  void expect_absence() noexcept override { core_.expect_absence(); }
  void on_close() noexcept override { wind_down(Departure::close); }
  void on_immediate_exit() noexcept override { wind_down(Departure::immediate_exit); }
  void on_exit() { wind_down(Departure::exit); }
  void forsake() noexcept override {
    if (has_retired_) return;
    server_.forsake();
    backend_->forsake();
  }

 private:
  enum class Departure : std::uint8_t { close, exit, immediate_exit };

  /// The caller may be a signal handler that has interrupted a burst or malloc(). So the work is
  /// left to the control thread, and the wait for it has a limit.
  void wind_down(Departure departure) noexcept {
    if (::getpid() != process_) return;
    if (departure != Departure::close) departure_ = departure;
    const std::uint32_t ticket = ++departures_;
    node_.runtime().wake_control_thread();
    const auto start = std::chrono::steady_clock::now();
    for (std::uint32_t seen = 0; !has_retired_ && (seen = departures_served_) < ticket &&
                                 std::chrono::steady_clock::now() - start < patience_.load();)
      os::wait_while(departures_served_, seen, 1ms);
  }

  void serve() {
    os::ask_for_precise_timers();
    os::ask_for_prompt_wakeups();
    while (server_.is_wanted()) {
      const bool is_awaited = departures_ != departures_served_;
      server_.serve(is_awaited ? std::optional<Duration>{100us} : std::nullopt);
      note_usage();
      if (departures_ != departures_served_) try_allocating([this] { serve_departure(); });
    }
    retire();
  }

  void note_usage() {
    if (const auto usage = server_.usage(); usage > usage_) shared_.note(usage_ = usage);
  }

  /// Lets the waiting threads go once the peers have their last ACKs.
  void serve_departure() {
    const std::uint32_t ticket = departures_;
    const Departure departure = departure_;
    if (departure != Departure::close || server_.clients().empty()) {
      if (!linger_)
        patience_ =
            linger_.emplace(node_.runtime(), 4 * backend_->delay()).limit() + Linger::min_time;
      core_.expect_absence();
      if (!is_drained() && !linger_->has_expired()) return;
    }
    linger_.reset();
    seat_.leave_payload(server_.payload());
    if (departure != Departure::immediate_exit) {
      seat_.leave_statistics(monitor::to_json(server_.snapshot({server_.own_listener(), 0}, {})));
      const std::vector<bool> is_in_use = devices_in_use();
      on_core([&] { backend_->release_unused(is_in_use); });
    }
    departures_served_ = ticket;
    os::wake_all(departures_served_);
  }

  bool is_drained() {
    const fabric::Fabric* fabric = backend_->fabric();
    return linger_->is_drained([&] { return fabric == nullptr || fabric->is_empty(); });
  }

  std::vector<bool> devices_in_use() {
    const auto clients = server_.clients();
    std::vector<bool> each;
    for (const auto& device : node_.engine().devices()) {
      const auto uses_it = [&](const control::Client* client) {
        return &client->session().device() == device.get();
      };
      each.push_back(server_.cm_channel_count() > 0 || std::ranges::any_of(clients, uses_it));
    }
    return each;
  }

  /// Gives the interfaces back to a daemon.
  void retire() {
    has_retired_ = true;
    os::log("a daemon has taken its interface back, so this program's engine ends");
    // In one message, all contexts go at one instant, and none sees another's end as an error.
    on_core([this] {
      node_.runtime().set_running(false);
      server_.close();
      node_.runtime().loop(0).stop();
      backend_->forsake();
    });
  }

  void on_core(FunctionRef message) { node_.engine().control().call(0, message); }

  pid_t process_ = ::getpid();
  InProcessDirectory shared_;
  InProcessDirectory::Seat seat_;
  std::unique_ptr<Backend> backend_;
  Node node_;
  control::Server server_;
  host::InProcessCore core_;
  std::atomic<bool> has_retired_ = false;
  // An exit is never replaced by a later close.
  std::atomic<Departure> departure_ = Departure::close;
  std::atomic<std::uint32_t> departures_ = 0;
  std::atomic<std::uint32_t> departures_served_ = 0;
  std::atomic<Duration> patience_ = 2 * Linger::min_time;
  std::optional<Linger> linger_;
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
    ::setrlimit(RLIMIT_NOFILE, &files);  // DPDK has raised the limit.
  } catch (...) {
    ::setrlimit(RLIMIT_NOFILE, &files);
    return started.set_exception(std::current_exception());
  }
  started.set_value(&*engine);
  engine->stand_in();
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
