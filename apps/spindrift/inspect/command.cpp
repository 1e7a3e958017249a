#include "command.hpp"

#include "abi/inspection.hpp"
#include "diagnostics/self_test.hpp"
#include "inspect/commands.hpp"
#include "launch/environment.hpp"

namespace spindrift::app {
namespace inspect {
namespace {

const config::Choices<View> views{{"device", View::device},
                                  {"tenant", View::tenant},
                                  {"qp", View::qp},
                                  {"peer", View::peer},
                                  {"path", View::path}};

config::Syntax<Duration> time_from(const char* min) {
  return {fmt::format("a time from {} to 86400s with its unit (us, ms, s), such as 2s", min),
          config::time(min, "86400s").parse};
}

config::Setting<Request> device_option(const char* meaning) {
  return {{"--device", "NAME", meaning}, config::name("a device's name"), &Request::device};
}

config::Setting<Request> duration_option() {
  return {{"--duration", "TIME", "End after this long"}, time_from("1ms"), &Request::duration};
}

using Options = config::Schema<Request>;

const Options& stat_options() {
  static const Options all{
      {{"--by", "device|tenant|qp|peer|path", "A row for each"},
       config::choice(views),
       &Request::view},
      device_option("Only this device or tenant"),
      {{"--interval", "TIME", "Go on, and print what has changed in each interval"},
       time_from("100us"),
       &Request::interval},
      duration_option()};
  return all;
}

const Options& top_options() {
  static const Options all{device_option("Only this device or tenant"),
                           {{"--interval", "TIME", "Between two pictures (1s)"},
                            time_from("100ms"),
                            &Request::interval}};
  return all;
}

const Options& capture_options() {
  static const Options all{device_option("The device or tenant (the first)"),
                           {{"--output", "FILE", "Where to write (standard output)"},
                            config::output_file(),
                            &Request::output},
                           {{"--count", "N", "End after this many frames"},
                            config::number(1, UINT32_MAX),
                            &Request::max_frames},
                           duration_option(),
                           {{"--snap", "N", "Keep only this many bytes of each frame"},
                            config::number(64, abi::StartCapture::max_kept),
                            &Request::snap_length}};
  return all;
}

const Options& doctor_options() {
  static const Options all{
      device_option("Only this device"),
      {{"--config", "FILE", "Check this configuration against the host too"},
       config::name("a configuration file"),
       &Request::config},
      {{"--report", "[FILE]", "Also write a new file, to send with a bug report"},
       config::any_text(),
       &Request::report}};
  return all;
}

class StatCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add_flag("--json", request_.as_json, "As JSON");
    parser.add_options(stat_options(), request_);
  }
  bool run(const Invocation& /*invocation*/) override {
    stat(request_);
    return true;
  }

 private:
  Request request_;
};

class TopCommand final : public Command {
 public:
  void declare(Parser& parser) override { parser.add_options(top_options(), request_); }
  bool run(const Invocation& /*invocation*/) override {
    top(request_);
    return true;
  }

 private:
  Request request_;
};

class CaptureCommand final : public Command {
 public:
  void declare(Parser& parser) override { parser.add_options(capture_options(), request_); }
  bool run(const Invocation& /*invocation*/) override {
    capture(request_);
    return true;
  }

 private:
  Request request_;
};

class DoctorCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add_operand("PEER", request_.peer, "An address or a host's name");
    parser.add_options(doctor_options(), request_);
    parser.add_flag("--self-test", request_.is_self_test,
                    "Only send checked traffic through the devices of `run` or `lab`");
  }
  bool run(const Invocation& invocation) override {
    if (request_.is_self_test) {
      config::refuse_if(request_.peer || request_.config || request_.report, "--self-test",
                        "it does nothing else; expected at most --device with it");
      return diagnostics::run_self_test(request_.device);
    }
    // The shim would hide the host's own RDMA adapters.
    launch::leave_shim(invocation.argv);
    if (!request_.report) return doctor(request_);
    write_report(request_);
    return true;
  }

 private:
  Request request_;
};

}  // namespace

const std::string& name_of(View view) { return views.at(static_cast<std::size_t>(view)).first; }

}  // namespace inspect

std::unique_ptr<Command> stat_command() { return std::make_unique<inspect::StatCommand>(); }
std::unique_ptr<Command> top_command() { return std::make_unique<inspect::TopCommand>(); }
std::unique_ptr<Command> capture_command() { return std::make_unique<inspect::CaptureCommand>(); }
std::unique_ptr<Command> doctor_command() { return std::make_unique<inspect::DoctorCommand>(); }

}  // namespace spindrift::app
