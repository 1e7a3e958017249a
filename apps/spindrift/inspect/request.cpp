#include "inspect/request.hpp"

#include "abi/inspection.hpp"

namespace spindrift::app::inspect {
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

}  // namespace

const std::string& name_of(View view) { return views.at(static_cast<std::size_t>(view)).first; }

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
  static const Options all{device_option("Only this device"),
                           {{"--config", "FILE", "Check this configuration against the host too"},
                            config::name("a configuration file"),
                            &Request::config}};
  return all;
}

}  // namespace spindrift::app::inspect
