// The part of a run directory in which a command with --in-process meets the engines inside its
// programs.
//
//   options          the lab's, as they were typed
//   trunk, bellN     see fabric/trunk.hpp
//   pcap, pcap-error a link to the lab's capture, and the errno that has ended it
//   config           in place of all those, a link to the text of `run`'s configuration
//   usageN           exists once some engine has seen that much use
//   engine-XXXXXX/   one engine's socket, and its statistics as of its last close or its exit
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "node/config/options.hpp"
#include "os/descriptor.hpp"
#include "queue/requests.hpp"

namespace spindrift::app {

class HostedDirectory {
 public:
  using Usage = queue::ReadUsage::Reply;

  explicit HostedDirectory(const std::filesystem::path& run_directory);

  const std::filesystem::path& path() const { return path_; }
  bool exists() const;
  /// False for what a killed command has left.
  bool is_in_use() const;

  // For the command. Engines can start for as long as what these two return is open.
  os::Descriptor create(const LabOptions& options) const;
  os::Descriptor create(const std::string& config_text) const;
  /// Engines add to it for as long as it is open.
  void share_capture(const os::Descriptor& file) const;
  std::error_code capture_failure() const;
  Usage usage() const;
  std::vector<std::filesystem::path> engines() const;
  /// Empty if that engine has left none.
  static std::string last_statistics(const std::filesystem::path& engine);

  // For an engine.
  bool has_config() const { return ::access(config_file().c_str(), F_OK) == 0; }
  std::filesystem::path config_file() const { return path_ / "config"; }
  LabOptions options() const;
  /// None without --pcap.
  os::Descriptor open_capture() const;
  void note_capture_failure(std::error_code failure) const;
  std::filesystem::path add_engine() const;
  void note(Usage usage) const;
  static void leave_statistics(const std::filesystem::path& engine, const std::string& json);

 private:
  void make() const;
  std::filesystem::path mark_of(Usage usage) const;

  std::filesystem::path path_;
};

}  // namespace spindrift::app
