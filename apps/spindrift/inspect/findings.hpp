#pragma once

#include <fmt/format.h>

#include "base/text.hpp"
#include "os/descriptor.hpp"

namespace spindrift::app::inspect {

/// What the doctor says, printed as it is found.
class Findings {
 public:
  static void ok(const char* topic, const std::string& finding) { print("ok", topic, finding, {}); }
  /// It works, and could do better.
  static void note(const char* topic, const std::string& finding, const std::string& fix) {
    print("note", topic, finding, fix);
  }
  void problem(const char* topic, const std::string& finding, const std::string& fix) {
    ++problems_;
    print("PROBLEM", topic, finding, fix);
  }

  int problems() const { return problems_; }

 private:
  static void print(const char* verdict, const char* topic, const std::string& finding,
                    const std::string& fix) {
    std::string lines = fmt::format("{:<8}{:<11}{}\n", verdict, topic, printable(finding));
    if (!fix.empty()) lines += fmt::format("{:19}Fix: {}\n", "", printable(fix));
    os::write_all(STDOUT_FILENO, lines);
  }

  int problems_ = 0;
};

}  // namespace spindrift::app::inspect
