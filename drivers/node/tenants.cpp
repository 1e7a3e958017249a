#include "node/tenants.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "os/log.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

/// A listing would name the tenants.
void hide_name(const TenantDirectory& directory, const fs::path& run_directory) {
  const fs::path parent = directory.path().parent_path();
  if (parent != fs::weakly_canonical(run_directory / "tenants")) return;
  fs::permissions(parent, fs::perms::group_read | fs::perms::others_read, fs::perm_options::remove);
}

}  // namespace

Tenants::Tenants(const Config& config, fs::path run_directory)
    : run_directory_(std::move(run_directory)) {
  const std::vector<fs::path> paths = tenants_directories(config, run_directory_);
  for (std::size_t index = 0; index < paths.size(); ++index) {
    claimed_early_
        .emplace_back(std::make_shared<TenantDirectory>(paths[index], config.tenants[index]))
        ->reserve();
    hide_name(*claimed_early_.back(), run_directory_);
  }
}

void Tenants::start(const Tenant::Services& services, const Config& config) {
  services_.emplace(services);
  if (config.tenants.empty()) return;
  Report unheard;
  Change change{*this};
  change.prepare(config);
  change.commit(unheard);
  claimed_early_.clear();
  for (const Tenant& tenant : all_) os::log(tenant.describe());
}

Tenants::Change::~Change() {
  for (Tenant& tenant : added_) tenant.remove();
}

void Tenants::Change::prepare(const Config& next) {
  const std::vector<fs::path> paths = tenants_directories(next, tenants_.run_directory_);
  for (std::size_t index = 0; index < paths.size(); ++index)
    plan(next.tenants[index], paths[index], next.key_file_of(next.tenants[index]));
}

void Tenants::Change::plan(const TenantSettings& next, const fs::path& path,
                           const KeyFile& key_file) {
  const auto running = std::ranges::find(tenants_.all_, next.name,
                                         [](const Tenant& each) { return each.settings().name; });
  if (running != tenants_.all_.end()) {
    // A seal changes the size of packets, so a device has a key all its life or never.
    const bool has_same_protection = running->has_key() == key_file.has_value();
    if (!has_same_protection && running->is_in_use()) {
      next.origins.refuse(
          "key_file",
          fmt::format("turning encryption {} for {} needs a restart of its programs",
                      key_file ? "on" : "off", next.name),
          "none of them to be running, or a reload without the tenant first");
    }
    if (has_same_protection && running->settings().device == next.device &&
        running->directory()->path() == path) {
      changed_.emplace_back(*running, next, key_file);
      return kept_.push_back(&*running);
    }
  }
  added_.emplace_back(tenants_.services_.value(), next, directory_at(path, next)).prepare(key_file);
}

std::shared_ptr<TenantDirectory> Tenants::Change::directory_at(const fs::path& path,
                                                               const TenantSettings& settings) {
  for (const Tenant& tenant : tenants_.all_) {
    if (tenant.directory()->path() == path) return tenant.directory();
  }
  for (const auto& directory : tenants_.claimed_early_) {
    if (directory->path() == path) return directory;
  }
  made_.expect(path);
  auto directory = std::make_shared<TenantDirectory>(path, settings);
  hide_name(*directory, tenants_.run_directory_);
  return directory;
}

void Tenants::Change::commit(Report& report) {
  std::list<Tenant>& all = tenants_.all_;
  for (auto next = all.begin(); next != all.end();) {
    const auto tenant = next++;
    if (std::ranges::count(kept_, &*tenant) > 0) continue;
    std::list<Tenant> gone;
    gone.splice(gone.end(), all, tenant);
    const std::size_t processes = tenant->remove();
    report.push_back("removed tenant " + tenant->settings().name + losses_text(processes));
  }
  for (Tenant::Change& change : changed_) change.commit(report);
  for (Tenant& tenant : added_) tenant.take_addresses();
  tenants_.services_.value().netlink_monitor.follow_changes();
  while (!added_.empty()) {
    added_.front().open();
    all.splice(all.end(), added_, added_.begin());
    report.push_back("added tenant " + all.back().describe());
  }
  made_.keep();
}

}  // namespace spindrift::node
