#include "node/tenant.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "monitor/recorder.hpp"
#include "monitor/sysfs_tree.hpp"
#include "node/config/config_change.hpp"
#include "os/process.hpp"

namespace spindrift::node {
namespace {

/// The socket's permissions say the same to those who have yet to connect.
bool lets_in(const TenantSettings& settings, const control::Identity& who) {
  return os::is_operator(who.user) || who.user == settings.user ||
         (settings.group && std::ranges::count(who.groups, *settings.group) > 0);
}

}  // namespace

std::string losses_text(std::size_t processes) {
  if (processes == 0) return {};
  return fmt::format("; {} program{} lost its device", processes, processes == 1 ? "" : "s");
}

Tenant::Tenant(const Services& services, TenantSettings settings,
               std::shared_ptr<TenantDirectory> directory)
    : services_(services), settings_(std::move(settings)), directory_(std::move(directory)) {}

void Tenant::prepare(const KeyFile& key_file, std::unique_ptr<TenantFunction> function) {
  function_ = std::move(function);
  const TenantDirectory::Draft& draft = draft_.emplace(*directory_, settings_);
  os::Descriptor socket = draft.listen();
  engine::Device& parent =
      **std::ranges::find(services_.engine.devices(), settings_.device,
                          [](const auto& device) { return device->config().name; });
  engine::DeviceConfig config = parent.config();
  config.name = settings_.name;
  config.weight = settings_.weight;
  config.tenancy.emplace(settings_.tenancy).addresses.clear();
  config.keys.read_keys = reader_of(key_file);
  device_ = &services_.netlink_monitor.add_tenant(std::move(config), parent,
                                                  sysfs_root(directory_->path()));
  reported_keys_ = device_->keys().exchange().key_ids();
  services_.board.add(*device_);
  monitor::write_sysfs_tree(draft.sysfs_root(), std::vector<monitor::SysfsDevice>{*device_});
  monitor::write_counter_files(subject_.emplace(*device_, services_.board, draft.sysfs_root()));
  subject_->sysfs_root = sysfs_root(directory_->path());
  services_.server.add_listener(*device_, std::move(socket));
}

void Tenant::take_addresses() {
  directory_->reserve();
  draft_.value().publish_sysfs();
  device_->set_tenancy(settings_.tenancy);
}

void Tenant::open() {
  services_.subjects.add(std::move(subject_).value());
  is_open_ = true;
  draft_.value().publish_socket();
  subject_.reset();
  draft_.reset();
}

void Tenant::start_function(wire::CoreIndex core) {
  if (!function_ || function_->core()) return;
  try {
    function_->start(services_.server, *device_, core);
  } catch (...) {
    // The next reload then sees a change, and tries again.
    function_.reset();
    settings_.vhost_user_socket.reset();
    settings_.dma_device.clear();
    throw;
  }
}

std::size_t Tenant::stop_function() {
  const std::unique_ptr<TenantFunction> stopped = std::move(function_);
  return stopped ? stopped->process_count() : 0;
}

std::size_t Tenant::remove() {
  std::size_t processes = stop_function();
  if (device_ == nullptr) return 0;
  processes += services_.server.remove_listener(*device_);
  // Until it is open, the name may be that of the tenant whose place it was to take.
  if (is_open_) services_.subjects.remove(settings_.name);
  services_.board.remove(*device_);
  services_.netlink_monitor.remove_tenant(*std::exchange(device_, nullptr));
  if (is_open_) directory_->retire();
  return processes;
}

bool Tenant::is_in_use() const {
  return std::ranges::any_of(services_.server.clients(), [this](const control::Client* client) {
    return &client->session().device() == device_;
  });
}

std::string Tenant::describe() const {
  const auto& socket = settings_.vhost_user_socket;
  return fmt::format(
      "{} on {}, in {}{}: {}", settings_.name, settings_.device, directory_->path().string(),
      socket ? ", with a function at " + socket->string() : "", netlink::describe_link(*device_));
}

Tenant::Change::Change(Tenant& tenant, TenantSettings next, const KeyFile& key_file)
    : tenant_(tenant), next_(std::move(next)), keys_(*tenant.device_, key_file) {
  // The old user owns the old socket, and may have opened it to others, or linked it elsewhere.
  if (next_.user != tenant.settings_.user || next_.group != tenant.settings_.group)
    socket_ = draft_.emplace(*tenant.directory_, next_).listen();
}

void Tenant::Change::commit(Report& report) {
  engine::Device& device = *tenant_.device_;
  std::size_t processes = 0;
  if (function_) {
    processes = tenant_.stop_function();
    tenant_.function_ = std::move(*function_);
  }
  if (draft_) {
    draft_->publish_socket();
    processes += tenant_.services_.server.replace_listener(
        device, std::move(socket_), std::bind_front(lets_in, std::cref(next_)));
  }
  device.set_weight(next_.weight);
  device.set_tenancy(next_.tenancy);
  if (const auto keys = changed_keys(tenant_.settings_, next_); !keys.empty()) {
    report.push_back(fmt::format("changed tenant {}: {}{}", next_.name, fmt::join(keys, ", "),
                                 losses_text(processes)));
  }
  if (auto line = keys_.commit(tenant_.reported_keys_)) report.push_back(std::move(*line));
  tenant_.settings_ = std::move(next_);
}

}  // namespace spindrift::node
