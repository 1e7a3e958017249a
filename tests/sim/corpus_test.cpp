#include <filesystem>
#include <fstream>

#include "fuzz/targets.hpp"
#include "support/catch.hpp"

namespace spindrift::fuzz {
namespace {

TEST_CASE("the fuzzers' corpus does no harm", "[hostile]") {
  for (const Target& target : targets) {
    int count = 0;
    for (const auto& file :
         std::filesystem::directory_iterator{std::filesystem::path{CORPUS} / target.name}) {
      std::ifstream stream{file.path(), std::ios::binary};
      const std::vector<std::uint8_t> input{std::istreambuf_iterator<char>{stream}, {}};
      INFO(file.path());
      CHECK_NOTHROW(target.run(input));
      ++count;
    }
    CHECK(count > 0);
  }
}

}  // namespace
}  // namespace spindrift::fuzz
