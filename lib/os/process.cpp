#include "os/process.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace spindrift::os {

std::vector<pid_t> lineage_of(pid_t process) {
  std::vector<pid_t> lineage;
  while (process > 0 && std::ranges::count(lineage, process) == 0) {
    lineage.push_back(process);
    std::ifstream status{"/proc/" + std::to_string(process) + "/status"};
    process = 0;
    for (std::string line; process == 0 && std::getline(status, line);) {
      if (line.starts_with("PPid:")) process = std::stoi(line.substr(line.find(':') + 1));
    }
  }
  return lineage;
}

}  // namespace spindrift::os
