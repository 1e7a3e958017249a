// libc-views WAY PATH
//
// Prints what one of libc's ways of searching finds at PATH, for the ways that Python has not.
// Each line has the kind of a file, as in `ls -l`, and its path.
#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

namespace {

void print(mode_t mode, const std::string& path) {
  std::printf("%c %s\n", "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12], path.c_str());
}

/// The levels and names that a walk reports must fit its paths.
void check_step(std::string_view path, std::string_view name, int level) {
  static const auto root_depth = std::count(path.begin(), path.end(), '/') - level;
  if (path.substr(path.rfind('/') + 1) != name ||
      std::count(path.begin(), path.end(), '/') != root_depth + level) {
    std::abort();
  }
}

int with_nftw(const char* root, int flags) {
  const auto visit = [](const char* path, const struct stat* status, int /*type*/, FTW* where) {
    check_step(path, path + where->base, where->level);
    print(status->st_mode, path);
    return 0;
  };
  return ::nftw(root, visit, 4, FTW_PHYS | flags);
}

int with_fts(char* root, int options) {
  const std::array<char*, 2> roots{root, nullptr};
  FTS* walk = ::fts_open(roots.data(), FTS_PHYSICAL | options, nullptr);
  while (const FTSENT* entry = ::fts_read(walk)) {
    if (entry->fts_info == FTS_NS) return 1;
    check_step({entry->fts_path, entry->fts_pathlen}, entry->fts_name, entry->fts_level);
    if (entry->fts_info != FTS_DP) print(entry->fts_statp->st_mode, entry->fts_path);
  }
  return ::fts_close(walk);
}

int with_scandir(const std::string& path) {
  dirent** entries = nullptr;
  const auto is_shown = [](const dirent* entry) { return entry->d_name[0] != '.' ? 1 : 0; };
  const int count = ::scandir(path.c_str(), &entries, is_shown, ::versionsort);
  if (count < 0) return 1;
  for (const dirent* entry : std::span{entries, entries + count})
    print(DTTOIF(entry->d_type), path + "/" + entry->d_name);
  return 0;
}

/// It comes back to each entry, and then reads all of them again.
int with_seekdir(const std::string& path) {
  DIR* stream = ::opendir(path.c_str());
  if (stream == nullptr) return 1;
  while (::readdir(stream) != nullptr) continue;
  ::rewinddir(stream);
  for (long place = ::telldir(stream); ::readdir(stream) != nullptr; place = ::telldir(stream)) {
    ::seekdir(stream, place);
    const dirent* entry = ::readdir(stream);
    if (entry->d_name[0] != '.') print(DTTOIF(entry->d_type), path + "/" + entry->d_name);
  }
  return ::closedir(stream);
}

int with_glob(const std::string& path) {
  glob_t found{};
  if (::glob((path + "/*").c_str(), 0, nullptr, &found) != 0) return 1;
  for (const char* each : std::span{found.gl_pathv, found.gl_pathc}) {
    struct stat status {};
    ::lstat(each, &status);
    print(status.st_mode, each);
  }
  return 0;
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view way = count == 3 ? arguments[1] : "";
  char* path = arguments[count - 1];
  if (way == "nftw") return with_nftw(path, 0) != 0 ? 1 : 0;
  if (way == "nftw-chdir") return with_nftw(path, FTW_CHDIR | FTW_DEPTH) != 0 ? 1 : 0;
  if (way == "fts") return with_fts(path, FTS_NOCHDIR);
  if (way == "fts-chdir") return with_fts(path, 0);
  if (way == "scandir") return with_scandir(path);
  if (way == "seekdir") return with_seekdir(path);
  return way == "glob" ? with_glob(path) : 2;
}
