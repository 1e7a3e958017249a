#pragma once

#include <cstdlib>
#include <filesystem>

#include "base/non_movable.hpp"
#include "os/error.hpp"
#include "os/temporary.hpp"

namespace spindrift::os {

/// A fresh directory of this user's, which is removed with all that it holds.
class ScratchDirectory : NonMovable {
 public:
  ScratchDirectory() : path_(temporary_directory() / "spindrift-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) check(-1, path_.c_str());
  }
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::filesystem::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace spindrift::os
