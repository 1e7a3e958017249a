// Reading directories. A parent lists the tree's parts in place of the kernel's, and those list
// their devices in order, whatever the file system's own order is.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "provider/shim/absence.hpp"
#include "provider/shim/attachments.hpp"
#include "provider/shim/hidden.hpp"
#include "provider/shim/overlay.hpp"

namespace spindrift::shim {
namespace {

static_assert(sizeof(dirent) == sizeof(dirent64), "one hook serves for both");

/// At most one of these is set.
struct Overlaid {
  const Parent* parent = nullptr;
  const Graft* graft = nullptr;

  Overlaid() = default;
  /// `path` is null for a directory that was given by its descriptor.
  Overlaid(const struct stat& status, const char* path) : parent(parent_with(status)) {
    const bool may_be_graft = path != nullptr
                                  ? may_name_graft(path) || (path[0] != '/' && has_entered_tree())
                                  : has_entered_tree();
    if (parent == nullptr && may_be_graft) graft = graft_with(status);
  }

  explicit operator bool() const { return parent != nullptr || graft != nullptr; }
};

constinit Hidden<dirent*(DIR*)> real_readdir{"readdir64"};

/// All the entries of an overlaid directory, which are read when the first is asked for.
class Listing {
 public:
  Overlaid directory;
  long position = 0;

  dirent* next(DIR* stream) {
    if (!is_read_ && !read(stream)) return nullptr;
    if (position < 0 || position >= count_) return nullptr;
    dirent& entry = entries_[position];
    entry.d_off = ++position;
    return &entry;
  }

  void forget() {
    std::free(entries_);
    entries_ = nullptr;
    position = count_ = 0;
    is_read_ = false;
  }

 private:
  bool add(const char* name, ino_t inode, unsigned char type) {
    void* larger = std::realloc(entries_, (count_ + 1) * sizeof(dirent));
    if (larger == nullptr) return false;
    entries_ = static_cast<dirent*>(larger);
    dirent& entry = entries_[count_++] = {inode, 0, sizeof(dirent), type, {}};
    std::memcpy(entry.d_name, name, ::strnlen(name, sizeof entry.d_name - 1));
    return true;
  }

  bool read(DIR* stream) {
    is_read_ = true;
    const int before = errno;
    const bool has_nodes = directory.graft == &nodes_graft && has_entered_tree();
    for (;;) {
      errno = 0;
      const dirent* entry = real_readdir.get()(stream);
      if (entry == nullptr && errno == 0) break;
      if (entry == nullptr) return false;
      if (directory.parent != nullptr && directory.parent->hides(entry->d_name)) continue;
      const bool is_node = has_nodes && entry->d_type == DT_LNK;
      if (!add(entry->d_name, entry->d_ino, is_node ? std::uint8_t{DT_CHR} : entry->d_type))
        return false;
    }
    for (const Graft& graft : grafts) {
      struct stat status {};
      if (&graft.parent == directory.parent && graft.is_present(status) &&
          !add(graft.name, status.st_ino, DT_DIR)) {
        return false;
      }
    }
    if (directory.graft != nullptr && count_ > 0) {
      std::qsort(entries_, count_, sizeof(dirent), [](const void* left, const void* right) {
        return ::strverscmp(static_cast<const dirent*>(left)->d_name,
                            static_cast<const dirent*>(right)->d_name);
      });
    }
    errno = before;
    return true;
  }

  dirent* entries_ = nullptr;
  long count_ = 0;
  bool is_read_ = false;
};

constinit Attachments<Listing> listings;

DIR* attend(DIR* stream, const char* path) {
  if (stream == nullptr) return nullptr;
  const KeptErrno kept;
  struct stat status {};
  const int descriptor = ::dirfd(stream);
  if (descriptor < 0 || ::fstat(descriptor, &status) != 0) return stream;
  if (const Overlaid directory{status, path}) {
    if (Listing* listing = listings.add(stream)) listing->directory = directory;
  }
  return stream;
}

using Filter = int(const dirent*);
using Order = int(const dirent**, const dirent**);

/// As scandir, whose own calls pass no hook. Returns the count, or a negated errno.
int scan(DIR* stream, dirent*** result, Filter* filter, Order* order) {
  dirent** kept = nullptr;
  int count = 0;
  const auto next = [&] {
    errno = 0;
    return ::readdir(stream);
  };
  while (const dirent* entry = next()) {
    if (filter != nullptr && filter(entry) == 0) continue;
    void* larger = std::realloc(static_cast<void*>(kept), (count + 1) * sizeof(dirent*));
    if (larger != nullptr) kept = static_cast<dirent**>(larger);
    void* copy = larger != nullptr ? std::malloc(entry->d_reclen) : nullptr;
    if (copy == nullptr) break;
    kept[count++] = static_cast<dirent*>(std::memcpy(copy, entry, entry->d_reclen));
    errno = 0;
  }
  if (const int error = errno; error != 0) {
    while (count > 0) std::free(kept[--count]);
    std::free(static_cast<void*>(kept));
    return -error;
  }
  if (order != nullptr && count > 0) {
    std::qsort(static_cast<void*>(kept), count, sizeof(dirent*),
               reinterpret_cast<int (*)(const void*, const void*)>(order));
  }
  *result = kept;
  return count;
}

/// libibverbs warns on every start where the providers' package, which makes this directory, is not
/// installed. A stream that has been read to its end stands for an empty one.
DIR* stand_in_for_list_of_providers(const char* path) {
  if (errno != ENOENT || tree_root() == nullptr ||
      !std::string_view{path}.ends_with("/etc/libibverbs.d")) {
    return nullptr;
  }
  DIR* stream = ::opendir(tree_root());
  while (stream != nullptr && real_readdir.get()(stream) != nullptr) continue;
  return stream;
}

}  // namespace

SPINDRIFT_HOOK(DIR*, opendir, (const char* given)) {
  DIR* opened = nullptr;
  if (given != nullptr && is_list_of_killed_engine(given)) {
    errno = ENOENT;
  } else {
    opened = redirected(AT_FDCWD, given, [](int /*at*/, const char* path) {
      return attend(real_opendir.get()(path), path);
    });
  }
  if (opened == nullptr && given != nullptr) opened = stand_in_for_list_of_providers(given);
  if (opened == nullptr && given != nullptr) explain_if_no_devices(given);
  return opened;
}

SPINDRIFT_HOOK(DIR*, fdopendir, (int descriptor)) {
  return attend(real_fdopendir.get()(descriptor), nullptr);
}

SPINDRIFT_HOOK(int, closedir, (DIR * stream)) {
  if (Listing* listing = listings.find(stream)) {
    listing->forget();
    listings.remove(stream);
  }
  return real_closedir.get()(stream);
}

SPINDRIFT_EXPORT(dirent*, readdir, (DIR * stream)) {
  Listing* listing = listings.find(stream);
  return listing != nullptr ? listing->next(stream) : real_readdir.get()(stream);
}

SPINDRIFT_EXPORT(dirent*, readdir64, (DIR * stream)) { return hook_readdir(stream); }

SPINDRIFT_HOOK(int, readdir_r, (DIR * stream, dirent* entry, dirent** result)) {
  Listing* listing = listings.find(stream);
  if (listing == nullptr) return real_readdir_r.get()(stream, entry, result);
  const KeptErrno kept;
  errno = 0;
  *result = listing->next(stream);
  if (*result == nullptr) return errno;
  std::memcpy(entry, *result, offsetof(dirent, d_name) + std::strlen((*result)->d_name) + 1);
  *result = entry;
  return 0;
}

SPINDRIFT_EXPORT(int, readdir64_r, (DIR * stream, dirent* entry, dirent** result)) {
  return hook_readdir_r(stream, entry, result);
}

SPINDRIFT_HOOK(void, rewinddir, (DIR * stream)) {
  if (Listing* listing = listings.find(stream)) listing->forget();
  real_rewinddir.get()(stream);
}

SPINDRIFT_HOOK(long, telldir, (DIR * stream)) {
  const Listing* listing = listings.find(stream);
  return listing != nullptr ? listing->position : real_telldir.get()(stream);
}

SPINDRIFT_HOOK(void, seekdir, (DIR * stream, long position)) {
  Listing* listing = listings.find(stream);
  if (listing == nullptr) return real_seekdir.get()(stream, position);
  listing->position = position;
}

SPINDRIFT_HOOK(int, scandirat,
               (int from, const char* given, dirent*** result, Filter* filter, Order* order)) {
  return redirected(from, given, [&](int at, const char* path) {
    const int before = errno;
    struct stat status {};
    if (::fstatat(at, path, &status, 0) != 0 || !Overlaid{status, path})
      return real_scandirat.get()(at, path, result, filter, order);
    const int descriptor = ::openat(at, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    DIR* stream = attend(real_fdopendir.get()(descriptor), path);
    const int count = stream != nullptr ? scan(stream, result, filter, order) : -errno;
    stream != nullptr ? hook_closedir(stream) : ::close(descriptor);
    errno = count < 0 ? -count : before;
    return count < 0 ? -1 : count;
  });
}

SPINDRIFT_EXPORT(int, scandirat64,
                 (int from, const char* given, dirent*** result, Filter* filter, Order* order)) {
  return hook_scandirat(from, given, result, filter, order);
}

SPINDRIFT_EXPORT(int, scandir,
                 (const char* given, dirent*** result, Filter* filter, Order* order)) {
  return hook_scandirat(AT_FDCWD, given, result, filter, order);
}

SPINDRIFT_EXPORT(int, scandir64,
                 (const char* given, dirent*** result, Filter* filter, Order* order)) {
  return hook_scandirat(AT_FDCWD, given, result, filter, order);
}

}  // namespace spindrift::shim
