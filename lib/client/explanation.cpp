#include "client/explanation.hpp"

#include <array>
#include <atomic>
#include <cerrno>
#include <string>

#include "os/log.hpp"

namespace spindrift::client {
namespace {

/// Returns a hash of the words that have no digit, which is never 0.
std::size_t kind_of(std::string_view line) {
  std::string words;
  while (!line.empty()) {
    const std::string_view word = line.substr(0, std::min(line.find(' '), line.size() - 1) + 1);
    if (word.find_first_of("0123456789") == std::string_view::npos) words += word;
    line.remove_prefix(word.size());
  }
  return std::hash<std::string>{}(words) | 1U;
}

/// A program that has made more kinds of mistake than there are places hears of no more.
bool is_first_of(std::size_t kind) {
  static std::array<std::atomic<std::size_t>, 256> said;
  for (std::atomic<std::size_t>& place : said) {
    std::size_t found = 0;
    if (place.compare_exchange_strong(found, kind)) return true;
    if (found == kind) break;
  }
  return false;
}

}  // namespace

void say_once(std::string_view line) {
  const int error = errno;
  if (is_first_of(kind_of(line))) os::log(std::string{line});
  errno = error;
}

}  // namespace spindrift::client
