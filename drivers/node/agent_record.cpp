#include "node/agent_record.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pwd.h>

#include <algorithm>
#include <fstream>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::node {
namespace {

constexpr const char* agent_record_name = "spindrift-agent";

}  // namespace

std::optional<AgentRecord> AgentRecord::in(const std::filesystem::path& directory) {
  std::ifstream words{directory / agent_record_name};
  AgentRecord record;
  if (!(words >> record.function)) return {};
  for (uid_t user = 0; words >> user;) record.users.push_back(user);
  return record;
}

void AgentRecord::remove_from(const std::filesystem::path& directory) {
  ::unlink((directory / agent_record_name).c_str());
}

void AgentRecord::write_in(const std::filesystem::path& directory) const {
  std::string text = function + '\n';
  for (const uid_t user : users) text += fmt::format("{}\n", user);
  const std::filesystem::path draft = directory / fmt::format("{}.new", agent_record_name);
  const os::Descriptor file{
      os::check(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644),
                draft.c_str())};
  os::write_all(file.get(), text);
  std::filesystem::rename(draft, directory / agent_record_name);
}

bool AgentRecord::serves(uid_t user) const {
  return user == 0 || std::ranges::count(users, user) > 0;
}

std::string AgentRecord::users_text() const {
  std::string text = "root";
  for (const uid_t& user : users) {
    if (user == 0) continue;
    const passwd* known = ::getpwuid(user);
    text += &user == &users.back() ? " and " : ", ";
    text += known != nullptr ? known->pw_name : fmt::format("user {}", user);
  }
  return text;
}

void refuse_on_agent(const std::filesystem::path& directory, const char* what, const char* reason) {
  if (!AgentRecord::in(directory)) return;
  throw std::runtime_error(fmt::format("{}: {} is an agent's, whose engine is on a card, {}", what,
                                       directory.string(), reason));
}

}  // namespace spindrift::node
