// The part of a run directory in which a command with --in-process meets the engines inside its
// programs.
//
//   options          the lab's, as they were typed
//   bellN            see fabric/trunk.hpp
//   config           in place of those, the text of `run`'s configuration
//   key              a link to the file that --key has named for that
//   files            a socket, at which the command's keeper hands out the trunk and the capture
//   pcap-error       a link to the errno that has ended the capture
//   usageN           exists once some engine has seen that much use
//   engine-XXXXXX/   one engine's socket, and its statistics and payload at its last close or exit
//
// Nothing here needs /proc, or the user that the command started as.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "abi/requests.hpp"
#include "node/config/config.hpp"
#include "os/descriptor.hpp"

namespace spindrift::node {

class InProcessDirectory {
 public:
  using Usage = abi::ReadUsage::Reply;
  /// Give `anyone` only to a directory that cannot be found without its name.
  enum class Users : std::uint8_t { owner, anyone };

  struct LabFiles {
    os::Descriptor trunk;
    os::Descriptor capture;  // none without --pcap
  };

  /// One engine's own part of the directory.
  struct Seat {
    std::filesystem::path path;
    // These are opened before the process can change its user.
    os::Descriptor statistics;
    os::Descriptor payload;

    void leave_statistics(const std::string& json) const;
    void leave_payload(const abi::Payload& carried) const;
  };

  explicit InProcessDirectory(const std::filesystem::path& run_directory);

  const std::filesystem::path& path() const { return path_; }
  bool exists() const;
  /// Returns false for a directory that a killed command has left.
  bool is_in_use() const;

  // The command calls these.
  /// Returns the listener of `files`. Engines can start for as long as it is open.
  os::Descriptor create(Users users) const;
  /// Returns the trunk.
  os::Descriptor describe(const LabOptions& options) const;
  void describe(const std::string& config_text, const KeyFile& key_file) const;
  /// Gives the files to whoever is calling at the listener.
  static void hand_out(const os::Descriptor& listener, std::span<const int> files);
  std::error_code capture_failure() const;
  Usage usage() const;
  std::vector<std::filesystem::path> engines() const;
  /// Returns an empty string if that engine has left none.
  static std::string last_statistics(const std::filesystem::path& engine);
  static abi::Payload last_payload(const std::filesystem::path& engine);

  // The engines call the rest.
  bool has_config() const { return ::access(config_file().c_str(), F_OK) == 0; }
  Config config() const;
  LabOptions options() const;
  LabFiles lab_files() const;
  void note_capture_failure(std::error_code failure) const;
  Seat add_engine() const;
  /// Lets all who may use this directory use that entry of it.
  void share(const std::filesystem::path& entry, std::filesystem::perms rights) const;
  void note(Usage usage) const;

 private:
  std::filesystem::path config_file() const { return path_ / "config"; }
  void write(const std::filesystem::path& file, const std::string& text) const;
  std::filesystem::path mark_of(Usage usage) const;

  std::filesystem::path path_;
};

}  // namespace spindrift::node
