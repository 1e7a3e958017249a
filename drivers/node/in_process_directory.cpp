#include "node/in_process_directory.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>

#include "abi/encoding.hpp"
#include "abi/in_process_engine.hpp"
#include "fabric/trunk.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view engine_prefix = "engine-";
constexpr const char* files_name = "files";
constexpr const char* statistics_name = "statistics";
constexpr const char* payload_name = "payload";

/// The kernel drops such a lock with its process, whatever children have the descriptor.
void set_lock(const os::Descriptor& file, short type) {
  struct flock whole {};
  whole.l_type = type;
  os::retrying([&] { return ::fcntl(file.get(), F_SETLKW, &whole); });
}

void leave_in(const os::Descriptor& file, std::span<const std::byte> bytes) {
  set_lock(file, F_WRLCK);
  // Half would be worse than none.
  const bool is_whole = ::pwrite(file.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes);
  [[maybe_unused]] const int cut = ::ftruncate(file.get(), is_whole ? std::ssize(bytes) : 0);
  set_lock(file, F_UNLCK);
}

std::string left_in(const fs::path& path) {
  const os::Descriptor file{::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
  if (!file) return {};
  set_lock(file, F_RDLCK);
  return os::read_all(file.get());
}

}  // namespace

InProcessDirectory::InProcessDirectory(const fs::path& run_directory)
    : path_(run_directory / abi::in_process_directory_name) {}

bool InProcessDirectory::exists() const { return ::access(path_.c_str(), F_OK) == 0; }

bool InProcessDirectory::is_in_use() const { return !os::try_connect_in(path_, files_name); }

os::Descriptor InProcessDirectory::create(Users users) const {
  fs::create_directory(path_);
  // The sticky bit keeps a program that has given up root from replacing what root's will read.
  fs::permissions(path_, fs::perms{users == Users::anyone ? 01777U : 0700U});
  os::Descriptor listener = os::listen_in(path_, files_name);
  share(path_ / files_name, fs::perms{0666});
  return listener;
}

void InProcessDirectory::share(const fs::path& entry, fs::perms rights) const {
  if ((fs::status(path_).permissions() & fs::perms::others_exec) != fs::perms::none)
    fs::permissions(entry, rights);
}

void InProcessDirectory::write(const fs::path& file, const std::string& text) const {
  if (!(std::ofstream{file} << text << std::flush)) os::check(-1, file.c_str());
  share(file, fs::perms{0644});
}

void InProcessDirectory::describe(const std::string& config_text, const KeyFile& key_file) const {
  // The link comes first, so that no engine finds the configuration without its key.
  if (key_file) fs::create_symlink(*key_file, path_ / "key");
  write(config_file(), config_text);
}

Config InProcessDirectory::config() const {
  const fs::path link = path_ / "key";
  return load_config(
      {.file = config_file(),
       .key_file = fs::is_symlink(link) ? KeyFile{fs::read_symlink(link)} : KeyFile{}});
}

os::Descriptor InProcessDirectory::describe(const LabOptions& options) const {
  std::string text;
  for (const auto& [name, value] : options.typed) text.append(name + '\0').append(value + '\0');
  write(path_ / "options", text);
  os::Descriptor trunk = fabric::Trunk::create(path_, options.hosts);
  for (const fs::directory_entry& entry : fs::directory_iterator{path_}) {
    if (entry.is_fifo()) share(entry, fs::perms{0666});
  }
  return trunk;
}

void InProcessDirectory::hand_out(const os::Descriptor& listener, std::span<const int> files) {
  const os::Descriptor caller{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
  try {
    os::send_message(caller, std::array<std::byte, 1>{}, files);
  } catch (const std::system_error&) {
    return;  // The caller only wanted to know that we are here.
  }
}

InProcessDirectory::LabFiles InProcessDirectory::lab_files() const {
  std::array<std::byte, 1> unused{};
  auto files = os::receive_message(os::connect_in(path_, files_name), unused).descriptors;
  if (files.empty()) fail(ENODEV, "the lab has ended");
  files.resize(2);
  return {std::move(files[0]), std::move(files[1])};
}

void InProcessDirectory::note_capture_failure(std::error_code failure) const {
  // A symbolic link needs no block of a disk that may be full.
  std::error_code ignored;
  fs::create_symlink(std::to_string(failure.value()), path_ / "pcap-error", ignored);
}

std::error_code InProcessDirectory::capture_failure() const {
  std::error_code none;
  const auto error = parse_count(fs::read_symlink(path_ / "pcap-error", none).string());
  return {static_cast<int>(error.value_or(0)), std::generic_category()};
}

LabOptions InProcessDirectory::options() const {
  std::ifstream file{path_ / "options"};
  if (!file) os::check(-1, "cannot read the options of the lab, which must be this user's");
  LabOptions options;
  for (std::string name, value;
       std::getline(file, name, '\0') && std::getline(file, value, '\0');) {
    config::apply_named(lab_options(), options, name, value);
  }
  return options;
}

fs::path InProcessDirectory::mark_of(Usage usage) const {
  return path_ / ("usage" + std::to_string(static_cast<unsigned>(usage)));
}

void InProcessDirectory::note(Usage usage) const {
  ::mknod(mark_of(usage).c_str(), S_IFREG | 0600, 0);
}

InProcessDirectory::Usage InProcessDirectory::usage() const {
  for (const Usage usage : {Usage::transferred, Usage::prepared, Usage::queried}) {
    if (fs::exists(mark_of(usage))) return usage;
  }
  return Usage::nothing;
}

InProcessDirectory::Seat InProcessDirectory::add_engine() const {
  std::string name = (path_ / engine_prefix).string() + "XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) os::check(-1, path_.c_str());
  share(name, fs::perms{0711});
  const auto create_file = [&](const char* its_name) {
    const fs::path file = fs::path{name} / its_name;
    return os::Descriptor{
        os::check(::open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), file.c_str())};
  };
  return {name, create_file(statistics_name), create_file(payload_name)};
}

std::vector<fs::path> InProcessDirectory::engines() const {
  std::vector<fs::path> all;
  for (const fs::directory_entry& entry : fs::directory_iterator{path_}) {
    if (entry.path().filename().string().starts_with(engine_prefix)) all.push_back(entry);
  }
  return all;
}

void InProcessDirectory::Seat::leave_statistics(const std::string& json) const {
  leave_in(statistics, std::as_bytes(std::span{json}));
}

void InProcessDirectory::Seat::leave_payload(const abi::Payload& carried) const {
  leave_in(payload, std::as_bytes(std::span{&carried, 1}));
}

std::string InProcessDirectory::last_statistics(const fs::path& engine) {
  return left_in(engine / statistics_name);
}

abi::Payload InProcessDirectory::last_payload(const fs::path& engine) {
  const std::string bytes = left_in(engine / payload_name);
  return abi::decode<abi::Payload>(std::as_bytes(std::span{bytes}));
}

}  // namespace spindrift::node
