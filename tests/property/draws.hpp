// What the property tests share.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <vector>

#include "fabric/fabric.hpp"

namespace spindrift::property {

using Buffer = std::vector<std::uint8_t>;

/// Throws std::logic_error, for the test to report with its seed.
inline void expect(bool condition, const char* otherwise) {
  if (!condition) throw std::logic_error(otherwise);
}

template <class T>
T one_of(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random.below(choices.size())];
}

inline Buffer random_bytes(Random& random, std::size_t size) {
  Buffer bytes(size + 8);
  for (std::size_t at = 0; at < size; at += 8) wire::Writer{&bytes[at]}.u64(random.next());
  bytes.resize(size);
  return bytes;
}

/// Each feature is off in many trials, since one that is always on can hide the others' bugs.
inline fabric::Conditions draw_conditions(Random& random) {
  fabric::Conditions conditions{.paths = one_of(random, {1U, 4U, 16U, 16U}),
                                .delay = one_of<Duration>(random, {0us, 2us, 20us, 500us}),
                                .jitter = one_of<Duration>(random, {0us, 5us, 50us, 300us}),
                                .loss = one_of(random, {0.0, 0.005, 0.02, 0.05}),
                                .duplication = one_of(random, {0.0, 0.0, 0.01, 0.1}),
                                .corruption = one_of(random, {0.0, 0.0, 0.02})};
  if (random.chance(0.5)) conditions.rate = BitRate::gigabits(one_of(random, {1, 10, 100}));
  if (random.chance(0.2)) {
    const Duration from = random.up_to(5ms);
    conditions.failures.push_back({0, from, from + random.up_to(60ms)});
  }
  return conditions;
}

}  // namespace spindrift::property
