// Each command declares its options, and then has a library do the work and prints what comes back.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/non_movable.hpp"
#include "config/setting.hpp"

namespace spindrift::app {

/// A command declares its options to this, in the order in which `--help` lists them.
class Parser : public Interface {
 public:
  using Take = std::function<void(const std::string&)>;

  virtual void add_flag(const char* names, bool& is_given, const char* meaning) = 0;
  virtual void add_option(const config::Label& label, Take take) = 0;
  virtual void add_operand(const char* name, std::string& value, const char* meaning) = 0;
  virtual void add_operand(const char* name, std::optional<std::string>& value,
                           const char* meaning) = 0;
  virtual void add_operand(const char* name, Take take, const char* meaning) = 0;
  virtual void set_footer(const char* text) = 0;

  template <class Target>
  void add_options(const config::Schema<Target>& schema, Target& target) {
    for (const config::Setting<Target>& setting : schema) {
      add_option(setting, [setting, &target](const std::string& text) {
        setting.apply_as_option(target, text);
      });
    }
  }
};

struct Invocation {
  std::vector<std::string> tail;  // These are the words after `--`.
  char** argv;                    // With these, the program can start again without the shim.
};

class Command : public Interface {
 public:
  /// This is what may follow `--`.
  enum class Tail : std::uint8_t { nothing, program, anything };

  virtual void declare(Parser& parser) = 0;
  virtual Tail tail() const { return Tail::nothing; }
  /// Returns whether it succeeded. Throws UsageError if the options contradict each other.
  virtual bool run(const Invocation& invocation) = 0;
};

// Each of these is in its command's folder, with `lab` and `env` beside `run`, and `reload` and
// `agent` beside `daemon`.
std::unique_ptr<Command> run_command();
std::unique_ptr<Command> lab_command();
std::unique_ptr<Command> env_command();
std::unique_ptr<Command> daemon_command();
std::unique_ptr<Command> reload_command();
std::unique_ptr<Command> agent_command();
std::unique_ptr<Command> keygen_command();
std::unique_ptr<Command> perf_command();
std::unique_ptr<Command> sim_command();
std::unique_ptr<Command> stat_command();
std::unique_ptr<Command> top_command();
std::unique_ptr<Command> capture_command();
std::unique_ptr<Command> doctor_command();

}  // namespace spindrift::app
