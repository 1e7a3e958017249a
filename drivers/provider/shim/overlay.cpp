#include "provider/shim/overlay.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "provider/shim/hidden.hpp"

namespace spindrift::shim {
namespace {

enum class Entered : std::uint8_t { unknown, no, yes };
constinit std::atomic<Entered> entered{Entered::unknown};

constinit Hidden<int(int, const char*, struct stat*, int)> kernel_fstatat{"fstatat"};
[[gnu::constructor]] void find_kernel_fstatat() { kernel_fstatat.get(); }

bool stat_plainly(int at, const char* path, struct stat& status, int flags = 0) {
  const KeptErrno kept;
  return kernel_fstatat.get()(at, path, &status, flags) == 0;
}

bool stat_graft(const Graft& graft, struct stat& status) {
  const char* root = tree_root();
  return root != nullptr &&
         stat_plainly(AT_FDCWD, PathBuffer{root, graft.parent.in_tree, "/", graft.name}.c_str(),
                      status);
}

bool is_graft(const Graft& graft, const struct stat& status) {
  struct stat own {};
  return stat_graft(graft, own) && own.st_dev == status.st_dev && own.st_ino == status.st_ino;
}

bool begins_with(std::string_view text, std::string_view start) {
  return text.size() >= start.size() && std::memcmp(text.data(), start.data(), start.size()) == 0;
}

/// A socket of the wrong type is turned away before an engine hears of it, and by another errno
/// than where nobody listens.
bool was_engine_killed() {
  const KeptErrno kept;
  const char* directory = std::getenv(run_directory_variable);
  sockaddr_un address{AF_UNIX, {}};
  if (directory == nullptr ||
      std::strlen(directory) + 1 + std::strlen(socket_name) >= sizeof address.sun_path) {
    return false;
  }
  ::stpcpy(::stpcpy(::stpcpy(address.sun_path, directory), "/"), socket_name);
  // Unlike libc's wrappers, these are no points of cancellation.
  const long probe = ::syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return false;
  const bool is_refused =
      ::syscall(SYS_connect, probe, &address, sizeof address) != 0 && errno == ECONNREFUSED;
  ::syscall(SYS_close, probe);
  return is_refused;
}

[[gnu::noinline]] bool has_started_in_tree() {
  const KeptErrno kept;
  PathBuffer directory;
  return ::syscall(SYS_getcwd, directory.data(), PATH_MAX) > 0 && may_name_graft(directory.c_str());
}

}  // namespace

void PathBuffer::append(std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    is_too_long_ = is_too_long_ || size_ + part.size() >= text_.size();
    if (is_too_long_) return clear();
    std::memcpy(&text_[size_], part.data(), part.size());
    text_[size_ += part.size()] = '\0';
  }
}

bool Parent::hides(std::string_view name) const { return begins_with(name, stem); }

bool Graft::is_present(struct stat& status) const {
  return stat_graft(*this, status) && !was_engine_killed();
}

const char* tree_root() {
  const char* root = std::getenv("SYSFS_PATH");
  return root != nullptr && *root != '\0' && std::strcmp(root, "/sys") != 0 ? root : nullptr;
}

bool has_engine() {
  struct stat status {};
  return nodes_graft.is_present(status);
}

bool is_list_of_killed_engine(const char* path) {
  const char* root = may_name_graft(path) ? tree_root() : nullptr;
  return root != nullptr && begins_with(path, root) &&
         std::strcmp(path + std::strlen(root), "/class/infiniband_verbs") == 0 &&
         was_engine_killed();
}

const Parent* parent_with(const struct stat& status) {
  struct Identity {
    std::atomic<dev_t> device;
    std::atomic<ino_t> inode;
  };
  static constinit std::array<Identity, parents.size()> identities{};
  static constinit std::atomic<bool> are_known{false};
  if (!are_known) {
    for (std::size_t index = 0; index < parents.size(); ++index) {
      struct stat own {};
      stat_plainly(AT_FDCWD, parents[index].path, own);
      identities[index].device = own.st_dev;
      identities[index].inode = own.st_ino;
    }
    are_known = true;
  }
  for (std::size_t index = 0; index < parents.size(); ++index) {
    if (identities[index].device == status.st_dev && identities[index].inode == status.st_ino)
      return tree_root() != nullptr ? &parents[index] : nullptr;
  }
  return nullptr;
}

const Graft* graft_with(const struct stat& status) {
  const auto* found =
      std::ranges::find_if(grafts, [&](const Graft& graft) { return is_graft(graft, status); });
  return found != grafts.end() ? found : nullptr;
}

bool has_entered_tree() {
  if (Entered seen = entered; seen == Entered::unknown)
    entered.compare_exchange_strong(seen, has_started_in_tree() ? Entered::yes : Entered::no);
  return entered == Entered::yes;
}

// The kernel resolves all but the steps into and out of the tree, so links, dots and descriptors
// mean what they always do.
Place::Place(int at, const char* given) : at_(at), given_(given) {
  const char* root = tree_root();
  if (root == nullptr) return;
  for (const char* rest = given; *rest != '\0';) {
    const std::size_t slashes = std::strspn(rest, "/");
    const std::string_view name{rest + slashes, std::strcspn(rest + slashes, "/")};
    moved_.append({std::string_view{rest, slashes}});
    rest += slashes + name.size();
    if (*rest == '\0' && (begins_with(name, "uverbs") || name == "rdma_cm")) {
      struct stat status {};
      if (is_at_nodes_ || ((is_moved_ || has_entered_tree()) && stat_so_far(status) &&
                           is_graft(nodes_graft, status))) {
        node_name_ = rest - name.size();
      }
    }
    step(root, name);
  }
  is_moved_ = is_moved_ && !moved_.is_too_long();
  is_node_ = node_name_ != nullptr && exists();
  if (is_moved_ && node_name_ == nullptr) entered = Entered::yes;
}

bool Place::exists() const {
  struct stat status {};
  return stat_plainly(at(), path(), status, AT_SYMLINK_NOFOLLOW);
}

void Place::step(const char* root, std::string_view name) {
  is_at_nodes_ = is_at_nodes_ && name == ".";
  if (!(name == ".." ? leave() : enter(root, name))) moved_.append({name});
}

bool Place::enter(const char* root, std::string_view name) {
  for (const Parent& parent : parents) {
    if (!parent.hides(name)) continue;
    // A container may not have the parent at all.
    const bool is_named = begins_with(moved_.view(), parent.path) &&
                          moved_.view().size() == std::strlen(parent.path) + 1;
    struct stat status {};
    if (!is_named && (!stat_so_far(status) || parent_with(status) != &parent)) continue;
    moved_.clear();
    moved_.append({root, was_engine_killed() ? "/nothing" : parent.in_tree, "/", name});
    is_at_nodes_ = &parent == &nodes_graft.parent && name == nodes_graft.name;
    return is_moved_ = true;
  }
  return false;
}

bool Place::leave() {
  struct stat status {};
  const Graft* graft =
      (is_moved_ || (given_[0] != '/' && has_entered_tree())) && stat_so_far(status)
          ? graft_with(status)
          : nullptr;
  if (graft == nullptr) return false;
  moved_.clear();
  moved_.append({graft->parent.path});
  return is_moved_ = true;
}

bool Place::stat_so_far(struct stat& status) const {
  return stat_plainly(at(), moved_.c_str(), status, AT_EMPTY_PATH);
}

void show_as_overlaid(char* path) {
  if (!may_name_graft(path)) return;
  // The root may have been named through links, so only the directories themselves tell.
  for (char* name = path; (name = std::strchr(name, '/')) != nullptr;) {
    char* end = ::strchrnul(++name, '/');
    const std::string_view step{name, end};
    for (const Graft& graft : grafts) {
      struct stat status {};
      const std::size_t size = std::strlen(graft.parent.path);
      if (step != graft.name || name - path <= static_cast<std::ptrdiff_t>(size) ||
          !stat_plainly(AT_FDCWD, PathBuffer{std::string_view{path, end}}.c_str(), status) ||
          !is_graft(graft, status)) {
        continue;
      }
      std::memmove(::mempcpy(path, graft.parent.path, size), name - 1, std::strlen(name) + 2);
      return;
    }
  }
}

}  // namespace spindrift::shim
