#include "inspect/request.hpp"

#include "abi/inspection.hpp"
#include "config/values.hpp"

namespace spindrift::app::inspect {
namespace {

const config::Choices<View> views{{"device", View::device},
                                  {"tenant", View::tenant},
                                  {"qp", View::qp},
                                  {"peer", View::peer},
                                  {"path", View::path}};

config::Option<Request> time_option(const char* name, const char* meaning, const char* least,
                                    std::optional<Duration> Request::*field) {
  return {name, "TIME", meaning,
          fmt::format("a time from {} to 86400s with its unit (us, ms, s), such as 2s", least),
          [=](Request& request, const std::string& text) {
            const auto time = request.*field = parse_duration(text);
            return time >= parse_duration(least) && time <= 24h;
          }};
}

config::Option<Request> name_option(const char* name, const char* placeholder, const char* meaning,
                                    const char* accepted, auto field) {
  return {name, placeholder, meaning, accepted, [field](Request& request, const std::string& text) {
            request.*field = text;
            return !text.empty() && !text.starts_with("--");
          }};
}

config::Option<Request> device_option(const char* meaning) {
  return name_option("--device", "NAME", meaning, "a device's name", &Request::device);
}

config::Option<Request> duration_option() {
  return time_option("--duration", "End after this long", "1ms", &Request::duration);
}

}  // namespace

const std::string& name_of(View view) { return views.at(static_cast<std::size_t>(view)).first; }

const Options& stat_options() {
  static const Options all{
      {"--by", "device|tenant|qp|peer|path", "A row for each", config::names_of(views),
       [](Request& request, const std::string& text) {
         return config::read_choice(request.view.emplace(), views, text);
       }},
      device_option("Only this device or tenant"),
      time_option("--interval", "Go on, and print what has changed in each interval", "100us",
                  &Request::interval),
      duration_option()};
  return all;
}

const Options& top_options() {
  static const Options all{
      device_option("Only this device or tenant"),
      time_option("--interval", "Between two pictures (1s)", "100ms", &Request::interval)};
  return all;
}

const Options& capture_options() {
  static const Options all{
      device_option("The device or tenant (the first)"),
      name_option("--output", "FILE", "Where to write (standard output)",
                  "the name of a file to write", &Request::output),
      config::count_option<Request>("--count", "End after this many frames", 1, UINT32_MAX,
                                    &Request::max_frames),
      duration_option(),
      config::count_option<Request>("--snap", "Keep only this many bytes of each frame", 64,
                                    abi::StartCapture::max_kept, &Request::snap_length)};
  return all;
}

const Options& doctor_options() {
  static const Options all{
      device_option("Only this device"),
      name_option("--config", "FILE", "Check this configuration against the host too",
                  "a configuration file", &Request::config)};
  return all;
}

}  // namespace spindrift::app::inspect
