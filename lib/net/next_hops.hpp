// One core's copy of what the resolver has said about next hops, and the frames that wait for it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "net/route_resolver.hpp"
#include "wire/packet.hpp"

namespace spindrift::net {

class NextHops {
 public:
  /// What a review has found.
  struct Census {
    std::set<wire::AddressPair> known;
    std::set<wire::AddressPair> used;       // These were used since the last review.
    std::optional<wire::AddressPair> next;  // An unfinished review goes on from here.
  };

  NextHops(RouteResolver& resolver, std::uint64_t& dropped)
      : resolver_(resolver), dropped_(dropped) {}

  /// Returns a frame's next hop. Until that is known it returns null, and keeps the frame or drops
  /// it. Throws if there is no memory, and then asks again for the next frame.
  const NextHop* find(const wire::Packet& frame);
  /// Returns the frames that have waited for it. With no hop, the next frame asks again.
  std::vector<wire::Packet> learn(const wire::AddressPair& ends, const std::optional<NextHop>& hop);
  /// The next frame that would have taken a short cut to the device asks again.
  void forget_short_cuts_to(const engine::Device& device);
  /// Ages some entries, and forgets peers that have long been idle. Review all about once a second.
  void review(Census& census, std::size_t max_count);

 private:
  struct Entry {
    std::optional<NextHop> hop{};
    std::vector<wire::Packet> waiting{};
    bool has_asked = false;
    int idle_reviews = 0;
    int waiting_reviews = 0;
  };
  using Table = std::map<wire::AddressPair, Entry>;

  Entry* entry_for(const wire::AddressPair& ends);
  std::vector<wire::Packet> take_waiting(Entry& entry);

  RouteResolver& resolver_;
  std::uint64_t& dropped_;
  Table entries_;
  Table::value_type* latest_ = nullptr;
  std::size_t waiting_ = 0;
};

}  // namespace spindrift::net
