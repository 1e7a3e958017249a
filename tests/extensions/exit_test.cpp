// Two processes, of which the receiver exits as soon as it has received. Each writes its address
// to a file in the current directory, under the name of its role.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

void publish(const std::string& name, const Address& address) {
  std::ofstream{name + ".draft"}.write(reinterpret_cast<const char*>(&address), sizeof address);
  std::filesystem::rename(name + ".draft", name);
}

Address await_address(const char* name) {
  Address address{};
  REQUIRE(eventually([&] {
    return bool{std::ifstream{name}.read(reinterpret_cast<char*>(&address), sizeof address)};
  }));
  return address;
}

constexpr int messages_before_the_last = 3;  // by which time a channel has opened

TEST_CASE("sender", "[.exit]") {
  const End end{End::Role::first, {.timeout = 16}};
  publish("sender", end.address());
  end.connect(await_address("receiver"));
  for (int count = 0; count < messages_before_the_last; ++count)
    REQUIRE(end.perform({}) == IBV_WC_SUCCESS);
  publish("warm", {});
  await_address("go");
  CHECK(end.perform({}) == IBV_WC_SUCCESS);
}

TEST_CASE("receiver", "[.exit]") {
  const End end{End::Role::second, {.timeout = 16}};
  end.connect(await_address("sender"));
  for (int count = 0; count <= messages_before_the_last; ++count) end.receive({});
  publish("receiver", end.address());
  for (int count = 0; count <= messages_before_the_last; ++count)
    REQUIRE(end.received().status == IBV_WC_SUCCESS);
  ::_exit(0);
}

}  // namespace
}  // namespace verbs_test
