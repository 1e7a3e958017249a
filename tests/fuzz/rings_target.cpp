// A client that scribbles on its rings and its doorbell, between bursts.
#include "fuzz/party.hpp"

namespace spindrift::fuzz {
namespace {

/// Mostly a header's three words, or the start of an entry.
std::size_t offset_from(Script& script, std::size_t choice) {
  if (choice == 5) return script.number(2);
  if (choice != 4) return sizeof(abi::RingHeader) + script.below(96);
  const std::size_t word = script.below(3) * abi::cache_line;
  return word + script.below(4);
}

}  // namespace

void shared_rings(Input input) {
  Script script{input};
  sim::World world{{.delay = 1us}, 1};
  const sim::HostOptions options{.cores = 1 + script.below(2)};
  sim::Host& near = world.add_host(options);
  sim::Host& far = world.add_host(options);
  {
    std::array parties{Party{world, near}, Party{world, far}};
    parties[0].connect(parties[1]);
    const std::vector<std::span<std::byte>> arenas = parties[0].application.arenas();
    for (int step = 0; step < 200 && script.has_more(); ++step) {
      const std::size_t choice = script.below(8);
      if (choice < 2) {
        parties[choice].post(parties[1 - choice], script);
      } else if (choice == 2) {
        parties[1].poll();
        world.run_for(Duration{1us} * (1 << script.below(12)));
      } else if (choice == 3) {
        reinterpret_cast<abi::Doorbell*>(arenas[0].data())[script.below(options.cores)].ring(
            script.byte());
      } else {
        const std::span<std::byte> arena = arenas[script.below(arenas.size())];
        const std::size_t at = offset_from(script, choice);
        arena[at % arena.size()] = std::byte{script.byte()};
      }
    }
    world.run_for(100us);
    Party neighbour{world, near};
    Party its_peer{world, far};
    neighbour.check_that_it_reaches(its_peer, world);
    for (const Party& party : parties) party.check();
  }
  world.run_for(100s);
  property::expect(world.pool().in_use() == 0, "packet buffers leaked");
}

}  // namespace spindrift::fuzz
