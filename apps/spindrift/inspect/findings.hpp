#pragma once

#include <fmt/format.h>

#include "base/text.hpp"
#include "net/route_resolver.hpp"
#include "os/descriptor.hpp"

namespace spindrift::app::inspect {

/// What the doctor says, printed as it is found.
class Findings {
 public:
  void ok(const char* topic, const std::string& finding) { print("ok", topic, finding, {}); }
  /// It works, and could do better.
  void note(const char* topic, const std::string& finding, const std::string& fix) {
    print("note", topic, finding, fix);
  }
  void problem(const char* topic, const std::string& finding, const std::string& fix) {
    ++problems_;
    print("PROBLEM", topic, finding, fix);
  }

  void note(const char* topic, const net::Trouble& trouble) {
    note(topic, trouble.cause, trouble.remedy);
  }
  void problem(const char* topic, const net::Trouble& trouble) {
    problem(topic, trouble.cause, trouble.remedy);
  }
  void show(const std::string& lines) {
    transcript_ += lines;
    os::write_all(STDOUT_FILENO, lines);
  }

  const std::string& transcript() const { return transcript_; }
  int problems() const { return problems_; }

 private:
  void print(const char* verdict, const char* topic, const std::string& finding,
             const std::string& fix) {
    std::string lines = fmt::format("{:<8}{:<11}{}\n", verdict, topic, printable(finding));
    if (!fix.empty()) lines += fmt::format("{:19}Fix: {}\n", "", printable(fix));
    show(lines);
  }

  int problems_ = 0;
  std::string transcript_;
};

}  // namespace spindrift::app::inspect
