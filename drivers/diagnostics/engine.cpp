#include "diagnostics/engine.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/text.hpp"
#include "config/syntax.hpp"
#include "config/usage_error.hpp"
#include "node/run_directory.hpp"
#include "node/statistics.hpp"

namespace spindrift::diagnostics {
namespace {

Json narrowed(Json all, const std::string& device) {
  if (device.empty()) return all;
  std::vector<std::string> names;
  for (const Json& each : all.at("devices")) names.push_back(each.at("name"));
  if (std::ranges::count(names, device) == 0) {
    throw config::UsageError{
        fmt::format("--device: there is no {}; expected {}", quote(device), config::one_of(names))};
  }
  for (const auto& [list, key] : {std::pair{"devices", "name"}, {"clients", "device"}}) {
    std::erase_if(all.at(list).get_ref<Json::array_t&>(),
                  [&, name = key](const Json& each) { return each.at(name) != device; });
  }
  return all;
}

}  // namespace

std::filesystem::path expected_run_directory(
    const std::optional<std::filesystem::path>& configured) {
  if (const auto named = node::named_run_directory()) return *named;
  if (configured) return *configured;
  const std::filesystem::path socket =
      std::filesystem::path{node::system_directory} / abi::socket_name;
  const bool is_barred = ::access(socket.c_str(), W_OK) != 0 && errno == EACCES;
  return is_barred ? node::system_directory : node::run_directory();
}

client::Connection connect_to_engine(const char* command) {
  const std::string directory = node::run_directory();
  if (node::InProcessDirectory{directory}.is_in_use()) {
    throw std::runtime_error(
        fmt::format("{} needs an engine in a process of its own; leave out --in-process", command));
  }
  try {
    return client::Connection{directory};
  } catch (const std::system_error& error) {
    if (node::is_reserved(directory) && error.code() != std::errc::permission_denied)
      throw std::runtime_error(node::explain_daemon_down(directory));
    throw std::runtime_error(
        fmt::format("no engine answers in {} ({}); start `spindrift daemon`, use {} under "
                    "`spindrift run` or `spindrift lab`, or set {}",
                    directory, error.code().message(), command, abi::run_directory_variable));
  }
}

Json statistics(client::Connection& engine, const std::string& device,
                const abi::ReadStatistics& wanted) {
  return narrowed(Json::parse(node::read_statistics(engine, wanted)), device);
}

Json statistics(const std::string& device, const abi::ReadStatistics& wanted) {
  if (const node::InProcessDirectory lab{node::run_directory()}; lab.is_in_use())
    return narrowed(Json::parse(node::read_statistics(lab, wanted)), device);
  client::Connection engine = connect_to_engine("stat");
  return statistics(engine, device, wanted);
}

void explain_refusal(const std::system_error& refusal, const char* command) {
  const auto reason = [&]() -> std::string {
    switch (refusal.code().value()) {
      case EOPNOTSUPP: return "the engine is of an earlier release; start it again";
      case EPERM: return "only root and the engine's own user may, and not from a tenant";
      case EBUSY: return "the device is being captured already";
      default: return refusal.what();
    }
  };
  throw std::runtime_error(fmt::format("{}: {}", command, reason()));
}

}  // namespace spindrift::diagnostics
