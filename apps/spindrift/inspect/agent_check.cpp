#include "inspect/agent_check.hpp"

#include <sys/resource.h>

#include "base/mistake.hpp"
#include "client/pinner.hpp"

namespace spindrift::app::inspect {
namespace {

constexpr const char* memlock_advice =
    "raise it with `ulimit -l`, /etc/security/limits.conf or a service's LimitMEMLOCK";

void check_memlock(Findings& findings) {
  const auto limit = client::memlock_limit();
  if (!limit) return findings.ok("memlock", "it does not limit what a program may register");
  const std::string finding = fmt::format(
      "a process may pin {} KiB, for its registered memory and its queues together", *limit >> 10);
  // The first holds a few queues and small buffers, and the second what MPI asks for.
  constexpr std::uint64_t least = 256 << 10;
  constexpr std::uint64_t ample = 512 << 20;
  if (*limit < least) return findings.problem("memlock", finding, memlock_advice);
  if (*limit >= ample) return findings.ok("memlock", finding);
  findings.note("memlock", finding,
                fmt::format("for larger buffers and for MPI, {}", memlock_advice));
}

bool check_users(Findings& findings, const node::AgentRecord& agent) {
  const uid_t user = ::geteuid();
  if (agent.users.empty()) {
    findings.ok("permission", "the agent will serve root, and the first user who opens its device");
  } else if (agent.serves(user)) {
    findings.ok("permission", "the agent serves " + agent.users_text());
  } else {
    findings.problem(
        "permission",
        fmt::format("the agent serves only {}, and not user {}", agent.users_text(), user),
        "start it again with --user NAME for each, if they trust one another");
    return false;
  }
  return true;
}

}  // namespace

Json check_agent(Findings& findings, const std::filesystem::path& directory,
                 const node::AgentRecord& agent, const std::string& device) {
  std::optional<client::Connection> connection;
  try {
    connection.emplace(directory.string());
  } catch (const std::system_error& error) {
    findings.problem(
        "agent",
        fmt::format("it does not answer in {} ({})", directory.string(), error.code().message()),
        "as root, start `spindrift agent --function " + agent.function + '`');
    return {};
  }
  findings.ok("agent", fmt::format("it answers in {}, for the function {}", directory.string(),
                                   agent.function));
  Json statistics;
  if (check_users(findings, agent)) {
    try {
      statistics = diagnostics::statistics(*connection, device);
      findings.ok("card", "its engine answers");
    } catch (const Mistake& refusal) {
      findings.problem("card", refusal.reason(),
                       "have its operator start the daemon, with this function's tenant");
    }
  }
  check_memlock(findings);
  return statistics;
}

void check_link_on_card(Findings& findings, const Json& device) {
  const std::string name = text(device.at("name"));
  const char* remedy = "have the card's operator run `spindrift doctor` there";
  if (!device.value("trouble", Json{}).is_null())
    return findings.problem("link", name + ": " + text(device.at("trouble")), remedy);
  if (device.at("state") != "up") return findings.problem("link", name + " is down", remedy);
  if (device.at("gids").empty()) return findings.problem("link", name + " has no address", remedy);
  findings.ok("link",
              fmt::format("{} is up, with {} and RoCE MTU {}", name,
                          text(device.at("gids").front().at("address")), text(device.at("mtu"))));
}

}  // namespace spindrift::app::inspect
