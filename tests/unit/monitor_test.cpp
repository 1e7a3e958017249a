#include "base/text.hpp"
#include "netlink/pause_frames.hpp"
#include "os/mapping.hpp"
#include "support/catch.hpp"

namespace spindrift {
namespace {

TEST_CASE("only characters that can be shown are printed as they are", "[monitor]") {
  CHECK(printable("20 \u00b5s \"\\ \U0001f30a") == "20 \u00b5s \"\\ \U0001f30a");
  CHECK(printable(std::string{"\n\x1b\x7f"} + '\0') == R"(\x0a\x1b\x7f\x00)");
  CHECK(printable("\xc2\x9b") == R"(\xc2\x9b)");          // a control character of two bytes
  CHECK(printable("\xc0\x8a") == R"(\xc0\x8a)");          // a line end, spelt too long
  CHECK(printable("\xed\xa0\x80") == R"(\xed\xa0\x80)");  // a surrogate
  CHECK(printable("\xe2\x82") == R"(\xe2\x82)");          // cut short
}

TEST_CASE("a reader of the counters cannot change or shrink them", "[monitor]") {
  const auto [own, file] = os::Mapping::for_readers("counters", 4096);
  own.bytes()[7] = std::byte{42};
  CHECK_THROWS(os::Mapping::shared(file));
  CHECK(::write(file.get(), "x", 1) < 0);
  CHECK(::ftruncate(file.get(), 0) < 0);
  const os::Mapping seen = os::Mapping::read_only(file);
  CHECK(seen.bytes()[7] == std::byte{42});
}

TEST_CASE("pause frames are found among an adapter's statistics", "[monitor]") {
  const std::vector<std::string> names{"rx_packets",
                                       "rx_pause_ctrl_phy",
                                       "rx_prio3_pause",
                                       "tx_priority3_xoff_packets",
                                       "rx_prio3_pause_duration",
                                       "tx_xon_packets"};
  std::vector<std::uint64_t> values{1, 2, 4, 8, 16, 32};
  const netlink::PauseReader read = netlink::pause_reader(names, [&] { return values; });
  net::LinkCounters counters;
  read(counters);
  values = {99};  // as after a change in the number of queues
  read(counters);
  CHECK(counters.rx_pause_frames == 2);
  CHECK(counters.tx_pause_frames == 8);
  CHECK_FALSE(netlink::pause_reader(std::span{names}.first(1), {}));
}

}  // namespace
}  // namespace spindrift
