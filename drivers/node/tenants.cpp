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
  check_function_sockets(config, run_directory_);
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

void Tenants::start_functions() {
  for (Tenant& tenant : all_) {
    if (tenant.function() == nullptr) continue;
    std::vector<std::size_t> loads(services_.value().engine.cores().size());
    for (const Tenant& each : all_) {
      if (const auto core = each.function() != nullptr ? each.function()->core() : std::nullopt)
        ++loads[*core];
    }
    tenant.start_function(
        static_cast<wire::CoreIndex>(std::ranges::min_element(loads) - loads.begin()));
  }
}

void Tenants::stop_functions() {
  for (Tenant& tenant : all_) tenant.stop_function();
}

Tenants::Change::~Change() {
  for (Tenant& tenant : added_) tenant.remove();
}

void Tenants::Change::prepare(const Config& next) {
  check_function_sockets(next, tenants_.run_directory_, [this](const fs::path& path) {
    return std::ranges::any_of(tenants_.all_, [&](const Tenant& tenant) {
      return tenant.function() != nullptr && tenant.function()->socket().is_at(path);
    });
  });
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
      Tenant::Change& change = changed_.emplace_back(*running, next, key_file);
      if (!has_same_function(running->settings(), next))
        change.replace_function(function_for(next));
      return kept_.push_back(&*running);
    }
  }
  Tenant& added = added_.emplace_back(tenants_.services_.value(), next, directory_at(path, next));
  added.prepare(key_file, function_for(next));
}

std::unique_ptr<TenantFunction> Tenants::Change::function_for(const TenantSettings& next) {
  if (!next.vhost_user_socket) return nullptr;
  made_.expect(next.vhost_user_socket->parent_path());
  const auto has_its_dma_device = [&](const Tenant& running) {
    return !next.dma_device.empty() && running.settings().dma_device == next.dma_device;
  };
  return std::make_unique<TenantFunction>(next,
                                          std::ranges::any_of(tenants_.all_, has_its_dma_device));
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
  // Only now have all the old ones given up their sockets and DMA devices.
  tenants_.start_functions();
}

}  // namespace spindrift::node
