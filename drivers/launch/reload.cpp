#include "launch/reload.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/mistake.hpp"
#include "base/text.hpp"
#include "client/connection.hpp"
#include "node/agent_record.hpp"
#include "node/in_process_directory.hpp"
#include "node/run_directory.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace spindrift::launch {
namespace {

using Outcome = abi::Reload::Reply;

void check_file(const std::optional<std::string>& file, const abi::Reload& request) {
  struct stat status {};
  const bool exists = file && ::stat(file->c_str(), &status) == 0;
  if (request.file_inode != 0 &&
      (!exists || status.st_dev != request.file_device || status.st_ino != request.file_inode)) {
    throw config::UsageError{fmt::format(
        "--config: the daemon was started with {}; expected the daemon's own file, or no --config",
        file ? quote(*file) : "--iface")};
  }
  // To open a pipe again would find it empty, or would wait for ever.
  if (exists && !S_ISREG(status.st_mode)) {
    throw config::UsageError{
        fmt::format("--config: {} cannot be read again; expected a regular file", quote(*file))};
  }
}

client::Connection connect_to_daemon(const std::filesystem::path& directory) {
  node::refuse_on_agent(directory, "reload", "and only the card's operator can reload it, there");
  if (node::InProcessDirectory{directory}.is_in_use()) {
    throw std::runtime_error(
        "reload: the engines of --in-process are no daemon; end their commands, and start them "
        "again with the new settings");
  }
  try {
    return client::Connection{directory.string()};
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::permission_denied) {
      throw std::runtime_error(fmt::format(
          "reload: no permission to use {}; only root and the daemon's own user may do this",
          directory.string()));
    }
    if (node::is_reserved(directory))
      throw std::runtime_error(node::explain_daemon_down(directory));
    throw std::runtime_error(
        fmt::format("reload: no daemon answers in {} ({}); start `spindrift daemon`, or set {}",
                    directory.string(), error.code().message(), abi::run_directory_variable));
  }
}

}  // namespace

control::Reloaded reload_daemon(node::InterfaceBackend& backend, const node::DaemonOptions& options,
                                const abi::Reload& request) {
  try {
    check_file(options.file, request);
    node::Report report = backend.reload(node::load_config(options));
    if (report.empty()) report.emplace_back("nothing has changed");
    std::string text;
    for (const std::string& line : report) {
      os::log("reload: " + line);
      text += printable(line) + '\n';
    }
    return {Outcome::applied, text};
  } catch (const config::UsageError& mistake) {
    os::log(fmt::format("reload: refused, and nothing has changed: {}", mistake.what()));
    return {Outcome::refused, mistake.what()};
  } catch (const std::exception& error) {
    os::log(fmt::format("reload: {}", error.what()));
    return {Outcome::failed, error.what()};
  }
}

std::string ask_for_reload(const std::filesystem::path& directory,
                           const std::optional<std::string>& file) {
  struct stat status {};
  if (file) os::check(::stat(file->c_str(), &status), file->c_str());
  client::Connection daemon = connect_to_daemon(directory);
  Outcome outcome{};
  try {
    outcome = daemon.call(abi::Reload{status.st_dev, status.st_ino});
  } catch (const Mistake& refusal) {
    throw std::runtime_error(fmt::format("reload: {}", refusal.reason()));
  }
  std::string text = os::read_all(daemon.take_descriptor(0).get());
  if (outcome == Outcome::refused) throw config::UsageError{text};
  if (outcome != Outcome::applied) throw std::runtime_error("reload: " + text);
  return text;
}

}  // namespace spindrift::launch
