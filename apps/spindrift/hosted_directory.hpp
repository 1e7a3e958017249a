// The part of a run directory in which a lab with --in-process meets the engines inside its
// programs.
//
//   options          the lab's, as they were typed
//   trunk, bellN     see fabric/trunk.hpp
//   usageN           exists once some engine has seen that much use
//   engine-XXXXXX/   one engine's socket, and its statistics as of its last close or its exit
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "options.hpp"
#include "os/descriptor.hpp"
#include "queue/requests.hpp"

namespace spindrift::app {

class HostedDirectory {
 public:
  using Usage = queue::ReadUsage::Reply;

  explicit HostedDirectory(const std::filesystem::path& run_directory);

  const std::filesystem::path& path() const { return path_; }
  bool exists() const;
  /// False for what a killed lab has left.
  bool is_in_use() const;

  // For the lab.
  /// Engines can start for as long as the result is open.
  os::Descriptor create(const LabOptions& options) const;
  Usage usage() const;
  std::vector<std::filesystem::path> engines() const;
  /// Empty if that engine has left none.
  static std::string last_statistics(const std::filesystem::path& engine);

  // For an engine.
  LabOptions options() const;
  std::filesystem::path add_engine() const;
  void note(Usage usage) const;
  static void leave_statistics(const std::filesystem::path& engine, const std::string& json);

 private:
  std::filesystem::path mark_of(Usage usage) const;

  std::filesystem::path path_;
};

}  // namespace spindrift::app
