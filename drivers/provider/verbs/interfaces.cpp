#include "provider/verbs/interfaces.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <string>

#include "provider/verbs/errors.hpp"

namespace spindrift::verbs {
namespace {

namespace fs = std::filesystem;

struct Listed {
  std::string name;
  sockaddr_in address;
  sockaddr_in mask;
  ifaddrs entry;
};

std::string first_line(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream{path}, line);
  return line;
}

/// Never freed, because callers keep it for as long as they like.
ifaddrs* list_interfaces() {
  const char* root = std::getenv("SYSFS_PATH");
  if (root == nullptr) return nullptr;
  auto interfaces = std::make_unique<std::map<std::string, Listed, std::greater<>>>();
  for (const auto& device : fs::directory_iterator{fs::path{root} / "class/infiniband"}) {
    const fs::path port = device.path() / "ports/1";
    in6_addr gid{};
    if (first_line(port / "gid_attrs/ndevs/0") != "lo" ||
        ::inet_pton(AF_INET6, first_line(port / "gids/0").c_str(), &gid) != 1) {
      continue;
    }
    const std::string name = device.path().filename();
    (*interfaces)[name] = {
        name, {AF_INET, 0, {gid.s6_addr32[3]}, {}}, {AF_INET, 0, {htonl(IN_CLASSA_NET)}, {}}, {}};
  }
  ifaddrs* first = nullptr;
  for (auto& [name, interface] : *interfaces.release()) {
    interface.entry = {first,
                       interface.name.data(),
                       IFF_UP | IFF_RUNNING,
                       reinterpret_cast<sockaddr*>(&interface.address),
                       reinterpret_cast<sockaddr*>(&interface.mask),
                       {},
                       nullptr};
    first = &interface.entry;
  }
  return first;
}

}  // namespace

ifaddrs* device_interfaces() {
  static ifaddrs* const list = pointer_from(list_interfaces);
  return list;
}

}  // namespace spindrift::verbs
