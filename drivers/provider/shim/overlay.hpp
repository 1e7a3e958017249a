// The tree that SYSFS_PATH names is laid over four of the kernel's directories, as if mounted.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstring>
#include <initializer_list>
#include <string_view>

namespace spindrift::shim {

/// A path that is built without allocating. One that would be too long is left empty.
class PathBuffer {
 public:
  PathBuffer() = default;
  PathBuffer(std::initializer_list<std::string_view> parts) { append(parts); }

  void append(std::initializer_list<std::string_view> parts);
  char* data() { return text_.data(); }
  const char* c_str() const { return text_.data(); }
  std::string_view view() const { return {text_.data(), size_}; }
  void clear() { text_[size_ = 0] = '\0'; }
  bool is_too_long() const { return is_too_long_; }

 private:
  std::array<char, PATH_MAX> text_{};
  std::size_t size_ = 0;
  bool is_too_long_ = false;
};

/// One of the kernel's directories in which a part of the tree appears.
struct Parent {
  const char* path;
  const char* in_tree;
  /// The kernel's own entries that begin so are hidden, and with them its adapters.
  const char* stem;

  bool hides(std::string_view name) const;
};

/// A directory of the tree that appears in a parent.
struct Graft {
  const Parent& parent;
  const char* name;

  /// Whether there is an engine to show it for. Gives its status if so.
  bool is_present(struct stat& status) const;
};

inline constexpr std::array parents{Parent{"/sys/class", "/class", "infiniband"},
                                    Parent{"/sys/class/misc", "/class/misc", "rdma_cm"},
                                    Parent{"/dev", "/dev", "infiniband"}};
inline constexpr std::array grafts{Graft{parents[0], "infiniband"},
                                   Graft{parents[0], "infiniband_verbs"},
                                   Graft{parents[1], "rdma_cm"}, Graft{parents[2], "infiniband"}};
inline constexpr const Graft& nodes_graft = grafts[3];

/// libibverbs wants a character device. This one refuses every ioctl with ENOTTY, the one errno
/// that sends GID queries to the tree.
inline constexpr const char* node_target = "/dev/null";

/// Null if there is no tree, and then the shim shows the host as it is.
const char* tree_root();
/// False also for the tree that a killed engine has left.
bool has_engine();
/// Whether it is the directory that libibverbs lists, in such a tree.
bool is_list_of_killed_engine(const char* path);

/// These two give null for any other directory. The first makes no system call once it has run.
const Parent* parent_with(const struct stat& status);
const Graft* graft_with(const struct stat& status);

/// Whether this process has been led into the tree, so that a relative path may start there.
bool has_entered_tree();

inline bool may_name_graft(const char* path) {
  return std::strstr(path, "infiniband") != nullptr || std::strstr(path, "rdma_cm") != nullptr;
}

/// All that other paths pay for.
inline bool may_be_overlaid(const char* path) {
  if (path == nullptr) return false;
  return may_name_graft(path) ||
         (path[0] != '/' &&
          (std::strstr(path, "..") != nullptr || std::strstr(path, "uverbs") != nullptr) &&
          has_entered_tree());
}

/// Where a path leads. It leaves errno alone.
class Place {
 public:
  Place(int at, const char* given);

  /// Whether it enters or leaves the tree.
  bool is_moved() const { return is_moved_; }
  /// Its name in /dev/infiniband, whether or not that exists, or else null.
  const char* node_name() const { return node_name_; }
  bool is_node() const { return is_node_; }
  bool exists() const;

  int at() const { return is_moved_ ? AT_FDCWD : at_; }
  /// For a node this is its link in the tree.
  const char* path() const { return is_moved_ ? moved_.c_str() : given_; }
  /// What to give the kernel in place of the path.
  const char* target() const { return is_node_ ? node_target : path(); }

 private:
  void step(const char* root, std::string_view name);
  bool enter(const char* root, std::string_view name);
  bool leave();
  bool stat_so_far(struct stat& status) const;

  int at_;
  const char* given_;
  PathBuffer moved_;
  bool is_moved_ = false;
  bool is_at_nodes_ = false;
  const char* node_name_ = nullptr;
  bool is_node_ = false;
};

/// Apart, so that other paths do not pay for its buffer.
[[gnu::noinline]] auto with_place(int at, const char* given, auto&& call) {
  return call(Place{at, given});
}

/// `call` takes the directory and the path to give the kernel.
auto redirected(int at, const char* given, auto&& call) {
  if (!may_be_overlaid(given)) return call(at, given);
  return with_place(at, given,
                    [&](const Place& place) { return call(place.at(), place.target()); });
}

/// Rewrites an absolute path in the tree as where it is shown, which is never longer.
void show_as_overlaid(char* path);

}  // namespace spindrift::shim
