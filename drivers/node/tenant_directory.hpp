// The directory through which a tenant is reached, and who may enter it.
#pragma once

#include <filesystem>
#include <vector>

#include "node/config/config.hpp"
#include "node/run_directory.hpp"

namespace spindrift::node {

/// Returns each tenant's, in order. Throws UsageError if one would show another's socket.
std::vector<std::filesystem::path> tenants_directories(const Config& config,
                                                       const std::filesystem::path& run_directory);

/// Returns whether the first is the second, or lies beneath it.
bool lies_in(const std::filesystem::path& inner, const std::filesystem::path& outer);
/// Opens a socket of the daemon's to the tenant's user and group, and to no others.
void give_socket_to(const TenantSettings& settings, const std::filesystem::path& socket);

/// It stays when its tenant or its daemon goes, since containers have it mounted.
class TenantDirectory : NonMovable {
 public:
  /// A socket and a sysfs tree are made here, out of everyone's reach. So all that can fail is over
  /// before the directory changes.
  class Draft : NonMovable {
   public:
    /// Throws if the directory cannot be given to the tenant's user and group.
    Draft(const TenantDirectory& directory, const TenantSettings& settings);
    ~Draft();

    std::filesystem::path sysfs_root() const { return node::sysfs_root(path_); }
    /// Returns a socket for the tenant's user and group.
    os::Descriptor listen() const;
    void publish_sysfs() const;
    /// Opens the directory to the user and the group and no others, and puts the socket there.
    void publish_socket() const;

   private:
    const TenantDirectory& directory_;
    TenantSettings settings_;
    std::filesystem::path path_;
  };

  /// Makes it if need be, and claims it. Throws if it is not fit, or another engine has it.
  TenantDirectory(const std::filesystem::path& path, const TenantSettings& settings);
  ~TenantDirectory() { claim_.clear(); }

  const std::filesystem::path& path() const { return claim_.path(); }
  void reserve() const { claim_.reserve(); }
  /// Leaves only word that the tenant has been removed.
  void retire() const { claim_.retire(); }

 private:
  RunDirectory claim_;
};

/// Removes the directories that a change has made, unless it is kept.
class NewDirectories : NonMovable {
 public:
  NewDirectories() = default;
  ~NewDirectories();

  /// Call it before the path is made.
  void expect(const std::filesystem::path& path);
  void keep() { paths_.clear(); }

 private:
  std::vector<std::filesystem::path> paths_;
};

}  // namespace spindrift::node
