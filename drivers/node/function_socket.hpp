// The socket on which a hypervisor finds a tenant's PCI function.
#pragma once

#include <filesystem>
#include <functional>

#include "node/tenant_directory.hpp"

namespace spindrift::node {

/// Throws UsageError if a tenant's socket would take the place of anything but a stale one, or
/// would lie where it must not. `is_ours` says which of those that are listening will make way.
void check_function_sockets(const Config& config, const std::filesystem::path& run_directory,
                            const std::function<bool(const std::filesystem::path&)>& is_ours = {});

/// It is made out of everyone's reach, so all that can fail is over before it has its name.
class FunctionSocket : NonMovable {
 public:
  /// Makes its directory if need be. Throws if it cannot be made there, or given to the tenant's
  /// user and group.
  explicit FunctionSocket(const TenantSettings& settings);
  /// Removes it, unless something else has its name by now.
  ~FunctionSocket();

  const os::Descriptor& listener() const { return listener_; }
  bool is_at(const std::filesystem::path& path) const;
  void publish();

 private:
  void listen(const TenantSettings& settings);
  void remove_draft();

  std::filesystem::path path_;
  std::string draft_name_;
  os::Descriptor draft_;
  os::Descriptor listener_;
  os::FileId id_{};
};

}  // namespace spindrift::node
