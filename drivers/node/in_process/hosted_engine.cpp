// The library that the provider loads for --in-process: an engine inside an application.
#include <fmt/format.h>
#include <pthread.h>
#include <sys/resource.h>

#include <csignal>
#include <future>

#include "control/hosted_core.hpp"
#include "control/server.hpp"
#include "control/statistics.hpp"
#include "ethdev/eal.hpp"
#include "node/in_process/hosted_network.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"
#include "queue/hosted_engine.hpp"

namespace spindrift::app {
namespace {

/// For the last acknowledgements, which a peer needs if its own last send is to succeed.
constexpr Duration shortest_linger = 250ms;

class Guest final : public queue::HostedEngine {
 public:
  explicit Guest(const char* run_directory)
      : shared_(run_directory),
        directory_(shared_.add_engine()),
        network_((shared_.has_config() ? take_interfaces : join_lab)(shared_, directory_)),
        engine_(network_->crew().engine()),
        server_(network_->crew(), {directory_,
                                   control::Lifetime::until_stopped,
                                   {},
                                   os::create_alarm(),
                                   [this](const auto& /*server*/, const auto& /*viewer*/,
                                          const auto& wanted) { return statistics(wanted); }}),
        core_(network_->crew(), network_->wiring(), ethdev::Eal::stand_in_for_first_thread) {
    network_->add_watches(server_);
  }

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
  void forsake() noexcept override {
    // With the listener open here too, its socket would seem to be served after the parent's end.
    ::close(server_.own_entrance().listener().get());
    network_->forsake();
  }

  void on_exit() {
    if (::getpid() == process_) wind_down(true);
  }

 private:
  std::string statistics(const queue::ReadStatistics& wanted = {}) {
    const fabric::Fabric* fabric = network_->fabric();
    return control::statistics_json(engine_, server_, server_.own_entrance(), wanted,
                                    fabric != nullptr ? &fabric->counters() : nullptr);
  }

  void note_usage() {
    if (const auto usage = server_.usage(); usage > usage_) shared_.note(usage_ = usage);
  }

  void wind_down(bool is_exiting) {
    const auto is_done = [&] {
      if (!is_exiting && !server_.clients().empty()) return true;
      const fabric::Fabric* fabric = network_->fabric();
      return (fabric == nullptr || fabric->is_empty()) &&
             engine_.cores().front()->spray.retained.used == 0;
    };
    core_.linger(shortest_linger + 4 * network_->delay(), is_done, [this] {
      note_usage();
      HostedDirectory::leave_statistics(directory_, statistics());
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
  HostedDirectory shared_;
  std::filesystem::path directory_;
  std::unique_ptr<HostedNetwork> network_;
  engine::Engine& engine_;
  control::Server server_;
  control::HostedCore core_;
  HostedDirectory::Usage usage_ = HostedDirectory::Usage::nothing;
};

/// DPDK starts on this thread, and so pins nothing of the application's.
void be_the_engine(const char* run_directory, std::promise<Guest*> started) {
  ::pthread_setname_np(::pthread_self(), "spindrift");
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  std::optional<Guest> engine;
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

Guest* start(const char* run_directory) {
  std::promise<Guest*> started;
  std::future<Guest*> engine = started.get_future();
  // Threads inherit their mask, and no signal of the application's may go to one of ours.
  sigset_t all;
  sigset_t original;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &original);
  const auto restore = [](const sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  std::unique_ptr<const sigset_t, decltype(restore)> blocked{&original};
  std::thread{be_the_engine, run_directory, std::move(started)}.detach();
  blocked.reset();
  return engine.get();
}

}  // namespace
}  // namespace spindrift::app

/// The linker sends DPDK's call here, so that the application keeps its name in the system log.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __wrap_openlog(const char* /*name*/, int /*options*/, int /*facility*/) {}

extern "C" [[gnu::visibility("default")]] spindrift::queue::HostedEngine* spindrift_start_engine(
    const char* run_directory) {
  try {
    // After a failure the next call tries again, since an interface may have come free.
    static spindrift::app::Guest* const engine = spindrift::app::start(run_directory);
    std::atexit([] { engine->on_exit(); });
    return engine;
  } catch (const std::exception& error) {
    spindrift::os::log(fmt::format("cannot start the engine: {}", error.what()));
    const auto* refusal = dynamic_cast<const std::system_error*>(&error);
    errno = refusal != nullptr && refusal->code().value() == EBUSY ? EBUSY : ENODEV;
    return nullptr;
  }
}
