// `doctor --report` writes one file for a user to send to the developers. It is put together only
// from the parts that are named here, so that a new key of the statistics cannot leak into it.
#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <ranges>

#include "diagnostics/host_facts.hpp"
#include "inspect/commands.hpp"
#include "inspect/doctor.hpp"
#include "node/in_process_directory.hpp"
#include "os/error.hpp"
#include "os/poller.hpp"
#include "os/temporary.hpp"

namespace spindrift::app::inspect {
namespace {

namespace fs = std::filesystem;

constexpr Duration max_self_test = 60s;

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool can_create(const fs::path& path) {
  return ::access((fs::absolute(path).parent_path() / ".").c_str(), W_OK) == 0;
}

void check_report_name(const std::string& name) {
  if (is_taken(name)) {
    throw config::UsageError{
        fmt::format("--report: {} exists; expected the name of a new file", quote(name))};
  }
  if (!can_create(name)) {
    throw config::UsageError{
        fmt::format("--report: cannot write {} ({}); expected a writable place", quote(name),
                    std::strerror(errno))};
  }
}

os::Descriptor create_new(const fs::path& path) {
  return os::Descriptor{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
}

/// Returns the file's path. With no name it takes a free one, here if this user may write here.
fs::path save_report(const std::string& name, const std::string& contents) {
  const fs::path directory = can_create("file") ? fs::path{} : os::temporary_directory();
  fs::path path = name;
  os::Descriptor file;
  for (int number = 1; !file; ++number) {
    if (name.empty())
      path = directory /
             fmt::format("spindrift-report{}.txt", number > 1 ? fmt::format("-{}", number) : "");
    file = create_new(path);
    if (!file && (errno != EEXIST || !name.empty())) os::check(-1, path.c_str());
  }
  try {
    os::write_all(file.get(), contents);
  } catch (const std::system_error& error) {
    ::unlink(path.c_str());
    throw std::system_error(error.code(), path.string());
  }
  return path;
}

/// Returns the command's output, and whether it succeeded.
std::pair<std::string, bool> output_of(std::vector<std::string> words) {
  const os::Descriptor output{os::check(::memfd_create("output", MFD_CLOEXEC), "memfd_create")};
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const pid_t child = os::check(::fork(), "fork");
  if (child == 0) {
    ::dup2(output.get(), STDOUT_FILENO);
    ::dup2(output.get(), STDERR_FILENO);
    ::execv(arguments.front(), arguments.data());
    ::_exit(EXIT_FAILURE);
  }
  const os::Descriptor end = os::watch_process(child);
  const bool is_stuck = end && !os::wait_readable(end, max_self_test);
  if (is_stuck) ::kill(child, SIGKILL);
  int status = 0;
  os::retrying([&] { return ::waitpid(child, &status, 0); });
  return {os::read_all(output.get()) + (is_stuck ? "it did not end\n" : ""), status == 0};
}

/// The test runs as any program would, under `run`. Without an engine a lab stands in.
void test_device(Findings& findings, const std::optional<fs::path>& engine,
                 const std::string& device) {
  const std::string self = fs::read_symlink("/proc/self/exe");
  std::vector<std::string> words{self, "lab", "--hosts", "1", "--", self, "doctor", "--self-test"};
  if (engine) {
    ::setenv(abi::run_directory_variable, engine->c_str(), 1);
    words = {self, "run", "--", self, "doctor", "--self-test"};
    if (!device.empty()) words.insert(words.end(), {"--device", device});
  } else {
    ::unsetenv(abi::run_directory_variable);
  }
  const auto [output, has_passed] = output_of(std::move(words));
  const std::string where = engine ? "through the running engine, from each device to itself"
                                   : "through a private engine, on no interface";
  if (has_passed) {
    findings.ok("self-test", "passed " + where);
  } else {
    findings.problem("self-test", "failed " + where,
                     "mend the problems above, or send this report");
  }
  for (const auto line : std::views::split(output, '\n')) {
    if (!line.empty())
      findings.show(fmt::format("{:19}{}\n", "", printable(std::string(line.begin(), line.end()))));
  }
}

Json picked(const Json& object, std::initializer_list<const char*> keys) {
  Json some = Json::object();
  for (const char* key : keys) {
    if (object.contains(key)) some[key] = object.at(key);
  }
  return some;
}

Json without_zeros(const Json& counters) {
  Json some = Json::object();
  for (const auto& [name, value] : counters.items()) {
    if (value != 0) some[name] = value;
  }
  return some;
}

std::string describe_engine(const Json& statistics) {
  if (statistics.is_null()) return "No engine answered.\n";
  Json devices = Json::array();
  for (const Json& device : statistics.at("devices")) {
    Json& part = devices.emplace_back(
        picked(device,
               {"name", "interface", "driver", "state", "trouble", "mtu", "frame_limit", "udp_port",
                "transport", "hugepages", "sees_ipv4_identification", "settings", "gids"}));
    part["is_tenant"] = is_tenant(device);
    part["is_encrypted"] = key_of(device) != "none";
    part["cores"] = device.at("cores").size();
    part["channels"] = device.at("channels").size();
    part["counters"] = without_zeros(device.at("counters"));
  }
  Json engine = picked(statistics, {"engine_heap_bytes", "clients_opened", "cm"});
  engine["devices"] = std::move(devices);
  return engine.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

/// A key's id is no secret, but it is a part of the key's line in its file.
std::string without_key_ids(std::string report, const Json& statistics) {
  if (statistics.is_null()) return report;
  for (const Json& device : statistics.at("devices")) {
    for (const Json& key : device.value("keys", Json::array())) {
      const std::string id = key;
      for (std::size_t at = report.find(id); at != std::string::npos; at = report.find(id, at))
        report.replace(at, id.size(), "a key");
    }
  }
  return report;
}

std::vector<std::string> dpdk_ports_in(const Json& statistics) {
  std::vector<std::string> ports;
  if (statistics.is_null()) return ports;
  for (const Json& device : statistics.at("devices")) {
    if (!is_tenant(device) && !dpdk_port_of(device).empty()) ports.push_back(dpdk_port_of(device));
  }
  return ports;
}

/// A check that breaks is a finding too, since the report is wanted most when things are broken.
void attempt(Findings& findings, const char* topic, auto&& step) {
  try {
    step();
  } catch (const config::UsageError&) {
    throw;
  } catch (const std::runtime_error& error) {
    findings.note(topic, fmt::format("this check could not finish: {}", error.what()), "");
  }
}

}  // namespace

void write_report(Request request) {
  // In `doctor --report 192.0.2.1` the option has taken the operand.
  if (request.report && !request.peer &&
      wire::IpAddress::parse(request.report->substr(0, request.report->find('%'))))
    request.peer = std::exchange(*request.report, "");
  const std::string name = request.report.value_or("");
  if (!name.empty()) check_report_name(name);
  Examination examination{request};
  Findings& findings = examination.findings();
  attempt(findings, "daemon", [&] { examination.run(); });

  Json statistics = examination.statistics();
  const bool has_engine =
      !statistics.is_null() || node::InProcessDirectory{examination.directory()}.is_in_use();
  attempt(findings, "self-test", [&] {
    test_device(findings, has_engine ? std::optional{examination.directory()} : std::nullopt,
                request.device);
    // The counters then cover the probes and the self-test.
    if (has_engine) statistics = diagnostics::statistics(request.device, {});
  });
  std::string host;
  attempt(findings, "host",
          [&] { host = diagnostics::describe_interfaces(dpdk_ports_in(statistics)); });

  const std::string report = fmt::format(
      "Spindrift report, {:%F %T} UTC\nIt has this host's addresses, and no key, payload or "
      "command.\n"
      "\n== Versions\n{}\n== Host\n{}\n== Interfaces and adapters\n{}\n== Findings and "
      "self-test\n{}"
      "\n== Settings in force, and counters\n{}",
      fmt::gmtime(std::time(nullptr)), diagnostics::describe_versions(),
      diagnostics::describe_machine(), host, findings.transcript(), describe_engine(statistics));
  const fs::path path = save_report(name, without_key_ids(report, statistics));
  os::write_all(STDOUT_FILENO, fmt::format("\nThe report is in {}\n", printable(path.string())));
}

}  // namespace spindrift::app::inspect
