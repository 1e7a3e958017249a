#include "node/in_process/hosted_directory.hpp"

#include <fcntl.h>

#include <fstream>

#include "fabric/trunk.hpp"
#include "os/error.hpp"
#include "queue/hosted_engine.hpp"

namespace spindrift::app {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view engine_prefix = "engine-";

}  // namespace

HostedDirectory::HostedDirectory(const fs::path& run_directory)
    : path_(run_directory / queue::hosted_directory_name) {}

bool HostedDirectory::exists() const { return ::access(path_.c_str(), F_OK) == 0; }

bool HostedDirectory::is_in_use() const { return fabric::Trunk::exists_in(path_) || has_config(); }

void HostedDirectory::make() const {
  fs::create_directory(path_);
  fs::permissions(path_, fs::perms::owner_all);
}

os::Descriptor HostedDirectory::create(const std::string& config_text) const {
  make();
  os::Descriptor file = os::create_shared_memory("spindrift-config", 0);
  os::write_all(file.get(), config_text);
  fs::create_symlink(os::shared_path_of(file), config_file());
  return file;
}

void HostedDirectory::share_capture(const os::Descriptor& file) const {
  fs::create_symlink(os::shared_path_of(file), path_ / "pcap");
}

os::Descriptor HostedDirectory::open_capture() const {
  const fs::path link = path_ / "pcap";
  if (!fs::is_symlink(link)) return {};
  return os::Descriptor{os::check(::open(link.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), "--pcap")};
}

void HostedDirectory::note_capture_failure(std::error_code failure) const {
  // A link needs no block of a disk that may be full.
  std::error_code ignored;
  fs::create_symlink(std::to_string(failure.value()), path_ / "pcap-error", ignored);
}

std::error_code HostedDirectory::capture_failure() const {
  std::error_code none;
  const auto error = parse_count(fs::read_symlink(path_ / "pcap-error", none).string());
  return {static_cast<int>(error.value_or(0)), std::generic_category()};
}

os::Descriptor HostedDirectory::create(const LabOptions& options) const {
  make();
  std::ofstream file{path_ / "options"};
  for (const auto& [name, value] : options.typed) file << name << '\0' << value << '\0';
  if (!file.flush()) os::check(-1, path_.c_str());
  return fabric::Trunk::create(path_, options.hosts);
}

LabOptions HostedDirectory::options() const {
  std::ifstream file{path_ / "options"};
  if (!file) os::check(-1, "cannot read the options of the lab, which must be this user's");
  LabOptions options;
  for (std::string name, value;
       std::getline(file, name, '\0') && std::getline(file, value, '\0');) {
    apply_named(lab_options(), options, name, value);
  }
  return options;
}

fs::path HostedDirectory::mark_of(Usage usage) const {
  return path_ / ("usage" + std::to_string(static_cast<unsigned>(usage)));
}

void HostedDirectory::note(Usage usage) const { const std::ofstream mark{mark_of(usage)}; }

HostedDirectory::Usage HostedDirectory::usage() const {
  for (const Usage usage : {Usage::transferred, Usage::prepared, Usage::queried}) {
    if (fs::exists(mark_of(usage))) return usage;
  }
  return Usage::nothing;
}

fs::path HostedDirectory::add_engine() const {
  std::string name = (path_ / engine_prefix).string() + "XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) os::check(-1, path_.c_str());
  return name;
}

std::vector<fs::path> HostedDirectory::engines() const {
  std::vector<fs::path> all;
  for (const fs::directory_entry& entry : fs::directory_iterator{path_}) {
    if (entry.path().filename().string().starts_with(engine_prefix)) all.push_back(entry);
  }
  return all;
}

void HostedDirectory::leave_statistics(const fs::path& engine, const std::string& json) {
  std::error_code ignored;  // the lab may have ended
  if (std::ofstream{engine / "draft"} << json << std::flush)
    fs::rename(engine / "draft", engine / "statistics", ignored);
}

std::string HostedDirectory::last_statistics(const fs::path& engine) {
  std::ifstream file{engine / "statistics"};
  return {std::istreambuf_iterator<char>{file}, {}};
}

}  // namespace spindrift::app
