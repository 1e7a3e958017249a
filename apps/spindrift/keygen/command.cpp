// This is `spindrift keygen`. See doc/deployment.md.
#include "command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/text.hpp"
#include "crypto/key_file.hpp"
#include "os/descriptor.hpp"

namespace spindrift::app {
namespace {

class KeygenCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.set_footer("Copy the file to every host, and name it with --key or key_file.");
    parser.add_operand("FILE", file_, "A new file, which only you will be able to read");
  }

  bool run(const Invocation& /*invocation*/) override {
    config::refuse_if(file_.empty(), "keygen", "no file is named; expected FILE");
    try {
      const wire::KeyId id = crypto::write_new_key_file(file_);
      os::write_all(STDOUT_FILENO,
                    fmt::format("wrote key {} to {}\n", to_string(id), printable(file_)));
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::file_exists) throw;
      throw config::UsageError{fmt::format(
          "keygen: {:?} exists, and a key is never overwritten; expected a new file", file_)};
    }
    return true;
  }

 private:
  std::string file_;
};

}  // namespace

std::unique_ptr<Command> keygen_command() { return std::make_unique<KeygenCommand>(); }

}  // namespace spindrift::app
