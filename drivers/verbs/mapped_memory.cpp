#include "verbs/mapped_memory.hpp"

#include <cstdio>
#include <cstdlib>
#include <memory>

namespace spindrift::verbs {

bool is_mapped(std::uintptr_t address, std::size_t length, bool writable) {
  const std::unique_ptr<FILE, int (*)(FILE*)> map{std::fopen("/proc/self/maps", "re"), std::fclose};
  if (!map) return true;
  const std::uintptr_t end = address + length;
  std::unique_ptr<char, void (*)(void*)> line{nullptr, std::free};
  // Lines are in order of address, and read "start-end rwxp ...".
  for (std::size_t room = 0; address < end;) {
    char* text = line.release();
    const bool has_line = ::getline(&text, &room, map.get()) > 0;
    line.reset(text);
    if (!has_line) return false;
    const std::uintptr_t from = std::strtoull(text, &text, 16);
    const std::uintptr_t to = std::strtoull(text + 1, &text, 16);
    if (to <= address) continue;
    if (from > address || text[1] != 'r' || (writable && text[2] != 'w')) return false;
    address = to;
  }
  return true;
}

}  // namespace spindrift::verbs
