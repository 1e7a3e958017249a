// A daemon's tenants. It starts them just as a reload adds them.
#pragma once

#include <list>

#include "node/tenant.hpp"

namespace spindrift::node {

class Tenants : NonMovable {
 public:
  /// Takes the tenants from what they are to what a configuration says.
  class Change : NonMovable {
   public:
    explicit Change(Tenants& tenants) : tenants_(tenants) {}
    /// It undoes whatever has not been committed.
    ~Change();

    /// Does all that can fail for a reason in the configuration, and changes nothing that lasts.
    void prepare(const Config& next);
    /// The ports' own devices must have been told which addresses they keep.
    void commit(Report& report);

   private:
    void plan(const TenantSettings& next, const std::filesystem::path& path,
              const KeyFile& key_file);
    /// Returns null if the settings ask for none.
    std::unique_ptr<TenantFunction> function_for(const TenantSettings& next);
    std::shared_ptr<TenantDirectory> directory_at(const std::filesystem::path& path,
                                                  const TenantSettings& settings);

    Tenants& tenants_;
    NewDirectories made_;
    std::list<Tenant> added_;
    std::list<Tenant::Change> changed_;
    std::vector<const Tenant*> kept_;
  };

  /// Claims their directories, so that `run` waits there while the daemon starts.
  Tenants(const Config& config, std::filesystem::path run_directory);

  /// Call it once the engine has the tenants' parent devices.
  void start(const Tenant::Services& services, const Config& config);
  /// Call it before the server closes.
  void stop_functions();

 private:
  /// Each goes to the core that has the fewest.
  void start_functions();

  std::filesystem::path run_directory_;
  std::vector<std::shared_ptr<TenantDirectory>> claimed_early_;
  std::optional<Tenant::Services> services_;
  std::list<Tenant> all_;
};

}  // namespace spindrift::node
