#include "agent/agent.hpp"

#include <fmt/format.h>

#include <chrono>

#include "agent/server/server.hpp"
#include "agent/vfio/device.hpp"
#include "net/dpdk/adapters.hpp"
#include "node/agent_record.hpp"
#include "node/config/config.hpp"
#include "node/handover.hpp"
#include "node/service.hpp"
#include "node/stop_signals.hpp"
#include "os/log.hpp"
#include "os/socket.hpp"

namespace spindrift::agent {
namespace {

namespace fs = std::filesystem;

bool read_function(Options& options, const std::string& text) {
  if (!options.function.empty()) throw BadValue{"it is given twice", "one function for each agent"};
  // lspci leaves the domain out.
  options.function = config::lower_case(std::ranges::count(text, ':') == 1 ? "0000:" + text : text);
  return dpdk::bus_of(options.function) == dpdk::Bus::pci && dpdk::bare_name_of(text) == text;
}

bool read_user(Options& options, const std::string& text) {
  const auto user = node::user_syntax().parse(text);
  if (user && std::ranges::count(options.users, *user) == 0) options.users.push_back(*user);
  return user.has_value();
}

/// Sets `has_served` once programs can use the device.
void serve_function(const Options& options, const fs::path& directory, bool& has_served) {
  node::AgentRecord record{options.function, options.users};
  record.write_in(directory);
  vfio::Device device{options.function};
  Server server{{device.mailbox(), device.container(), device.kick(), device.io_addresses(),
                 std::bind_front(&vfio::Device::unmap, &device), directory,
                 node::sysfs_root(directory), options.users, node::watch_stop_signals()}};
  using Clock = std::chrono::steady_clock;
  auto time_to_explain = Clock::now() + 3s;
  for (bool is_ready = false; server.is_wanted();) {
    server.serve({});
    if (server.users() != record.users) {
      record.users = server.users();
      record.write_in(directory);
    }
    if (is_ready) continue;
    if (server.is_ready()) {
      is_ready = has_served = true;
      os::log(fmt::format(
          "{} on {}, for {}", server.device_name(), options.function,
          record.users.empty() ? "root and the first user who opens it" : record.users_text()));
      os::log("ready in " + directory.string());
      os::tell_service_manager("READY=1");
    } else if (Clock::now() > time_to_explain) {
      time_to_explain = Clock::time_point::max();
      os::log("waiting for the card; its daemon must run, and have this function's tenant");
    }
  }
}

}  // namespace

const config::Schema<Options>& agent_options() {
  static const config::Schema<Options> all{
      {{"--function", "PCI_ADDRESS", "The card's function, as lspci shows it"},
       "a PCI address such as 0000:01:00.0",
       read_function},
      {{"--user", "NAME", "Serve this user; may be repeated (the first who opens the device)"},
       node::user_syntax().accepted,
       read_user},
      {{"--run-dir", "DIR", "Where programs find the agent (/run/spindrift)"},
       config::name("a directory"),
       &Options::run_directory}};
  return all;
}

void run_agent(const Options& options) {
  if (::geteuid() != 0) {
    throw std::runtime_error(
        "agent: it needs root, to take the function; programs that use it do not");
  }
  node::prepare_process();
  const fs::path path = options.run_directory
                            ? fs::absolute(*options.run_directory)
                            : node::named_run_directory().value_or(node::system_directory);
  const bool was_reserved = node::is_reserved(path);
  const auto predecessor = node::AgentRecord::in(path);
  const node::RunDirectory directory = node::take_directory(path);
  bool has_served = false;
  // One that never served leaves the directory as it found it.
  const auto leave = [&] {
    directory.clear();
    if (has_served) return;
    predecessor ? predecessor->write_in(path) : node::AgentRecord::remove_from(path);
    if (was_reserved) return;
    directory.cancel_reservation();
    directory.remove();
  };
  try {
    directory.reserve();
    serve_function(options, path, has_served);
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

}  // namespace spindrift::agent
