// What a device keeps about its network, and how cores hand frames over.
#include <thread>

#include "base/inbox.hpp"
#include "engine/gid_table.hpp"
#include "net/next_hops.hpp"
#include "sim/heap_pool.hpp"
#include "support/catch.hpp"
#include "wire/frame.hpp"

namespace spindrift::engine {
namespace {

net::Gid gid(const std::string& address) {
  return {{wire::IpAddress::parse(address).value()}, "eth0"};
}

std::string at(const GidTable& table, std::size_t index) {
  return table.at(index) != nullptr ? table.at(index)->address.ip.to_string() : "";
}

TEST_CASE("GIDs keep their numbers, and the first is IPv4 if any is", "[network]") {
  GidTable table;
  CHECK(table.update({gid("fe80::1"), gid("2001:db8::1")}));
  CHECK(at(table, 0) == "2001:db8::1");
  CHECK_FALSE(table.update({gid("2001:db8::1"), gid("fe80::1")}));

  CHECK(table.update({gid("fe80::1"), gid("2001:db8::1"), gid("192.0.2.1"), gid("192.0.2.2")}));
  CHECK(at(table, 0) == "192.0.2.1");
  CHECK(at(table, 2) == "fe80::1");
  CHECK(at(table, 5) == "192.0.2.2");

  CHECK(table.update({gid("2001:db8::1"), gid("192.0.2.1"), gid("192.0.2.2")}));
  CHECK(at(table, 2).empty());
  CHECK(table.index_of(gid("192.0.2.2").address) == 5);

  std::vector<net::Gid> many;
  for (int host = 1; host < 100; ++host) many.push_back(gid("192.0.2." + std::to_string(host)));
  CHECK(table.update(many));
  CHECK(table.addresses().size() == abi::max_addresses);
  CHECK_FALSE(table.update(many));
}

TEST_CASE("GIDs 0, 1 and 3 are the first IPv4 address, and cost no other its place", "[network]") {
  GidTable table;
  std::vector<net::Gid> addresses;
  const auto check = [&](const std::string& first) {
    table.update(addresses);
    for (const std::size_t index : {0U, 1U, 3U}) CHECK(at(table, index) == first);
    for (const wire::LocalAddress& address : table.addresses())
      CHECK(table.at(table.index_of(address).value())->address == address);
    CHECK(table.addresses().size() == std::min<std::size_t>(addresses.size(), 32));
    CHECK(at(table, abi::gid_table_size).empty());
  };
  check("");
  for (int host = 1; host <= 32; ++host)
    addresses.push_back(gid("2001:db8::" + std::to_string(host)));
  check("2001:db8::1");
  addresses.push_back(gid("192.0.2.1"));
  check("192.0.2.1");
  addresses = {gid("fe80::1"), gid("192.0.2.1"), gid("192.0.2.2")};
  check("192.0.2.1");
  addresses.erase(addresses.begin() + 1);
  check("192.0.2.2");
}

TEST_CASE("the active MTU leaves room for the largest headers", "[network]") {
  CHECK(net::max_mtu_within(1500) == IBV_MTU_1024);
  CHECK(net::max_mtu_within(4207) == IBV_MTU_2048);
  CHECK(net::max_mtu_within(4208) == IBV_MTU_4096);
  CHECK_FALSE(net::max_mtu_within(367));
}

class SlowResolver final : public net::RouteResolver {
 public:
  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& /*peer*/,
                                               std::uint32_t /*scope*/) override {
    return {};
  }
  bool has_route(const wire::AddressPair& /*ends*/) override { return true; }
  std::optional<net::NextHop> find_next_hop(const wire::AddressPair& ends) override {
    questions.push_back(ends);
    return {};
  }

  std::vector<wire::AddressPair> questions;
};

TEST_CASE("frames wait for their next hop, within bounds", "[network]") {
  sim::HeapPool pool;
  SlowResolver network;
  std::uint64_t dropped = 0;
  net::NextHops hops{network, dropped};
  const wire::AddressPair ends{{wire::IpAddress::v4(1), wire::Vlan{9}}, wire::IpAddress::v4(2)};
  const auto find = [&] {
    wire::Packet frame = pool.allocate();
    wire::write_congestion_notice(frame, {});
    wire::FrameTemplate{
        {.vlan = ends.local.vlan, .source = ends.local.ip, .destination = ends.peer}}
        .complete(frame, 0);
    return hops.find(frame);
  };
  for (int count = 0; count < 300; ++count) REQUIRE(find() == nullptr);
  CHECK(network.questions == std::vector{ends});
  CHECK(hops.learn(ends, net::NextHop{{1}}).size() + dropped == 300);
  CHECK(dropped > 0);
  REQUIRE(find() != nullptr);
  CHECK(find()->mac[0] == 1);

  hops.learn(ends, {});
  CHECK(find() == nullptr);
  CHECK(network.questions.size() == 2);
  for (int second = 0; second <= 60; ++second) {
    net::NextHops::Census census;
    hops.review(census, 1);
    CHECK(census.used.size() == (second == 0 ? 1 : 0));
    CHECK(census.known.size() == (second < 59 ? 1 : 0));
    CHECK(pool.in_use() == (second < 3 ? 1 : 0));
  }
}

TEST_CASE("an inbox gives each producer's items once and in order, and refuses when full",
          "[network]") {
  constexpr int count = 50'000;
  Inbox<std::pair<std::size_t, int>> inbox{8};
  std::array<int, 3> next{};
  bool is_in_order = true;
  {
    std::array<std::jthread, next.size()> producers;
    for (std::size_t who = 0; who < next.size(); ++who) {
      producers.at(who) = std::jthread([&, who] {
        for (int number = 0; number < count; ++number) {
          while (!inbox.put({who, number})) std::this_thread::yield();
        }
      });
    }
    for (std::size_t taken = 0; taken < count * next.size();) {
      if (const auto item = inbox.take()) {
        is_in_order &= item->second == next.at(item->first)++;
        ++taken;
      } else {
        std::this_thread::yield();
      }
    }
  }
  CHECK(is_in_order);
  CHECK(inbox.empty());
  for (int number = 0; number < 8; ++number) CHECK(inbox.put({}));
  CHECK_FALSE(inbox.put({}));
}

}  // namespace
}  // namespace spindrift::engine
