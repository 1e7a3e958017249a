// libc's walks of a directory tree, whose own calls pass no hook. They are started where the path
// leads, a second walk is made of what a parent gains, and each path is reported as it is shown.
#include <fts.h>
#include <ftw.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "provider/shim/attachments.hpp"
#include "provider/shim/hidden.hpp"
#include "provider/shim/overlay.hpp"

namespace spindrift::shim {
namespace {

bool is_hidden(const char* path) {
  return may_name_graft(path) &&
         with_place(AT_FDCWD, path, [](const Place& place) { return place.is_moved(); });
}

/// If it is a node's link, this gives the node's status.
bool stat_node(const char* path, struct stat& status) {
  return Place{AT_FDCWD, path}.is_node() && ::stat(node_target, &status) == 0;
}

std::string_view without_last_slashes(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  return path;
}

using Visitor = int(const char*, const struct stat*, int, FTW*);
using PlainVisitor = int(const char*, const struct stat*, int);

constinit Hidden<int(const char*, Visitor*, int, int)> real_nftw{"nftw64"};

/// One call of nftw, or of ftw.
struct Walk {
  Visitor* visitor = nullptr;
  PlainVisitor* plain_visitor = nullptr;
  int descriptors = 0;
  int flags = 0;
  int level = 0;
  /// For a walk in the tree: its root as the caller knows it, and the size of the true one.
  std::string_view shown_root{};
  std::size_t root_size = 0;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const Walk* current =
      nullptr;

  int start(const char* given) {
    if (!may_be_overlaid(given)) return run(given);
    return with_place(AT_FDCWD, given, [&](const Place& place) {
      return place.is_moved() || has_entered_tree() ? run_as(given, place.path()) : run(given);
    });
  }

  int run_as(const char* shown, const char* root) {
    shown_root = without_last_slashes(shown);
    root_size = without_last_slashes(root).size();
    return run(root);
  }

  int run(const char* root) const {
    current = this;
    const auto visit = [](const char* path, const struct stat* status, int type, FTW* where) {
      const Walk* walk = current;
      const int result = walk->visit(path, *status, type, *where);
      current = walk;  // The visitor may have made a walk of its own.
      return result;
    };
    return real_nftw.get()(root, visit, descriptors, flags);
  }

  int visit(const char* path, const struct stat& status, int type, FTW where) const {
    if (is_hidden(path)) return 0;
    if (root_size == 0) return visit_as(path, path, status, type, where);
    PathBuffer shown{shown_root, path + root_size};
    const char* slash = std::strrchr(shown.c_str(), '/');
    where.base = slash != nullptr ? static_cast<int>(slash + 1 - shown.c_str()) : 0;
    where.level += level;
    return visit_as(shown.c_str(), path, status, type, where);
  }

  int visit_as(const char* shown, const char* path, struct stat status, int type, FTW where) const {
    if (type == FTW_SL && may_be_overlaid(path) && stat_node(path, status)) type = FTW_F;
    const auto report = [&] {
      return visitor != nullptr ? visitor(shown, &status, type, &where)
                                : plain_visitor(shown, &status, type == FTW_SLN ? FTW_NS : type);
    };
    const Parent* parent = type == FTW_D || type == FTW_DP ? parent_with(status) : nullptr;
    if (parent == nullptr) return report();
    int result = type == FTW_D ? report() : 0;
    for (const Graft& graft : grafts) {
      if (result == 0 && &graft.parent == parent) result = walk_graft(graft, shown, where.level);
    }
    return result == 0 && type == FTW_DP ? report() : result;
  }

  [[gnu::noinline]] int walk_graft(const Graft& graft, const char* parent, int parent_level) const {
    const PathBuffer name{graft.parent.path, "/", graft.name};
    const Place place{AT_FDCWD, name.c_str()};
    if (!place.exists()) return 0;
    Walk inner = *this;
    inner.level = parent_level + 1;
    return inner.run_as(PathBuffer{parent, "/", graft.name}.c_str(), place.path());
  }
};

constinit Hidden<FTS*(char* const*, int, void*)> real_fts_open{"fts64_open"};
constinit Hidden<FTSENT*(FTS*)> real_fts_read{"fts64_read"};
constinit Hidden<FTSENT*(FTS*, int)> real_fts_children{"fts64_children"};
constinit Hidden<int(FTS*)> real_fts_close{"fts64_close"};

/// What goes with one fts_open.
class Traversal {
 public:
  FTSENT* read(FTS* outer) {
    const bool is_skipped = last_ != nullptr && last_->fts_instr == FTS_SKIP;
    unshow();
    FTSENT* entry = nullptr;
    if (inner_ == nullptr) {
      do {
        entry = real_fts_read.get()(outer);
      } while (entry != nullptr && is_hidden(entry->fts_path));
      if (entry != nullptr && entry->fts_info == FTS_DP && !is_skipped) begin_inner(outer, entry);
    }
    if (inner_ != nullptr) entry = real_fts_read.get()(inner_);
    if (inner_ != nullptr && entry == nullptr) {
      real_fts_close.get()(std::exchange(inner_, nullptr));
      entry = parent_;
    }
    last_ = entry;
    show(outer);
    return entry;
  }

  FTSENT* children(FTS* outer, int options) {
    unshow();
    FTSENT* first = real_fts_children.get()(inner_ != nullptr ? inner_ : outer, options);
    show(outer);
    return first;
  }

  void close() {
    unshow();
    if (inner_ != nullptr) real_fts_close.get()(inner_);
  }

 private:
  /// A parent's grafts come last among its entries.
  void begin_inner(const FTS* outer, FTSENT* directory) {
    struct stat status {};
    status.st_dev = directory->fts_dev;
    status.st_ino = directory->fts_ino;
    if (const Parent* parent = parent_with(status)) open_grafts(outer, *parent);
    parent_ = directory;
  }

  [[gnu::noinline]] void open_grafts(const FTS* outer, const Parent& parent) {
    std::array<char*, grafts.size() + 1> roots{};
    std::size_t count = 0;
    for (const Graft& graft : grafts) {
      if (&graft.parent != &parent) continue;
      const PathBuffer name{parent.path, "/", graft.name};
      if (const Place place{AT_FDCWD, name.c_str()}; place.exists())
        roots[count++] = ::strdup(place.path());
    }
    if (roots[0] != nullptr) {
      inner_ = real_fts_open.get()(roots.data(),
                                   (outer->fts_options & FTS_OPTIONMASK) | FTS_NOCHDIR, nullptr);
    }
    for (char* root : roots) std::free(root);
  }

  /// libc builds the next path on these fields, so they are changed only between its calls.
  void show(const FTS* outer) {
    if (last_ == nullptr || !may_name_graft(last_->fts_path) || !has_entered_tree()) return;
    struct stat status {};
    if (last_->fts_info == FTS_SL && stat_node(last_->fts_accpath, status)) {
      last_->fts_info = FTS_DEFAULT;
      if ((outer->fts_options & FTS_NOSTAT) == 0) *last_->fts_statp = status;
    }
    shown_.clear();
    shown_.append({last_->fts_path});
    if (shown_.is_too_long()) return;
    show_as_overlaid(shown_.data());
    path_ = std::exchange(last_->fts_path, shown_.data());
    size_ = std::exchange(last_->fts_pathlen, std::strlen(shown_.c_str()));
    level_ = last_->fts_level;
    if (inner_ != nullptr) last_->fts_level = static_cast<short>(level_ + parent_->fts_level + 1);
  }

  void unshow() {
    if (last_ == nullptr || path_ == nullptr) return;
    last_->fts_path = std::exchange(path_, nullptr);
    last_->fts_pathlen = size_;
    last_->fts_level = level_;
  }

  FTS* inner_ = nullptr;
  FTSENT* parent_ = nullptr;  // It is reported when the inner walk has ended.
  FTSENT* last_ = nullptr;
  PathBuffer shown_;
  // The last entry's own fields, while it has others.
  char* path_ = nullptr;
  unsigned short size_ = 0;
  short level_ = 0;
};

constinit Attachments<Traversal> traversals;

FTS* open_moved(char* const* roots, int options, void* order) {
  std::size_t count = 0;
  while (roots[count] != nullptr) ++count;
  auto** moved = static_cast<char**>(std::calloc(count + 1, sizeof(char*)));
  if (moved == nullptr) return nullptr;
  std::size_t made = 0;
  for (; made < count; ++made) {
    moved[made] = ::strdup(Place{AT_FDCWD, roots[made]}.path());
    if (moved[made] == nullptr) break;
  }
  FTS* stream = made == count ? real_fts_open.get()(moved, options, order) : nullptr;
  while (made > 0) std::free(moved[--made]);
  std::free(static_cast<void*>(moved));
  return stream;
}

}  // namespace

SPINDRIFT_EXPORT(int, nftw, (const char* root, Visitor* visitor, int descriptors, int flags)) {
  return Walk{.visitor = visitor, .descriptors = descriptors, .flags = flags}.start(root);
}

SPINDRIFT_EXPORT(int, nftw64, (const char* root, Visitor* visitor, int descriptors, int flags)) {
  return hook_nftw(root, visitor, descriptors, flags);
}

SPINDRIFT_EXPORT(int, ftw, (const char* root, PlainVisitor* visitor, int descriptors)) {
  return Walk{.plain_visitor = visitor, .descriptors = descriptors}.start(root);
}

SPINDRIFT_EXPORT(int, ftw64, (const char* root, PlainVisitor* visitor, int descriptors)) {
  return hook_ftw(root, visitor, descriptors);
}

SPINDRIFT_EXPORT(FTS*, fts_open, (char* const* roots, int options, void* order)) {
  FTS* stream = open_moved(roots, options, order);
  if (stream != nullptr) traversals.add(stream);
  return stream;
}

SPINDRIFT_EXPORT(FTSENT*, fts_read, (FTS * stream)) {
  Traversal* traversal = traversals.find(stream);
  return traversal != nullptr ? traversal->read(stream) : real_fts_read.get()(stream);
}

SPINDRIFT_EXPORT(FTSENT*, fts_children, (FTS * stream, int options)) {
  Traversal* traversal = traversals.find(stream);
  return traversal != nullptr ? traversal->children(stream, options)
                              : real_fts_children.get()(stream, options);
}

SPINDRIFT_EXPORT(int, fts_close, (FTS * stream)) {
  if (Traversal* traversal = traversals.find(stream)) {
    traversal->close();
    traversals.remove(stream);
  }
  return real_fts_close.get()(stream);
}

SPINDRIFT_EXPORT(FTS*, fts64_open, (char* const* roots, int options, void* order)) {
  return hook_fts_open(roots, options, order);
}
SPINDRIFT_EXPORT(FTSENT*, fts64_read, (FTS * stream)) { return hook_fts_read(stream); }
SPINDRIFT_EXPORT(FTSENT*, fts64_children, (FTS * stream, int options)) {
  return hook_fts_children(stream, options);
}
SPINDRIFT_EXPORT(int, fts64_close, (FTS * stream)) { return hook_fts_close(stream); }

}  // namespace spindrift::shim
