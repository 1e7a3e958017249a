#include <fmt/format.h>

#include <csignal>

#include "diagnostics/capture_rings.hpp"
#include "diagnostics/vigil.hpp"
#include "inspect/commands.hpp"
#include "inspect/fields.hpp"
#include "launch/output_file.hpp"
#include "node/agent_record.hpp"
#include "node/run_directory.hpp"
#include "os/log.hpp"

namespace spindrift::app::inspect {

void capture(const Request& request) {
  node::refuse_on_agent(node::run_directory(), "capture",
                        "and no frame comes to this host; capture there");
  const std::string output = request.output == "-" ? "" : request.output;
  if (output.empty() && ::isatty(STDOUT_FILENO) != 0)
    throw config::UsageError{
        "capture: standard output is a terminal; expected --output FILE or a pipe"};
  launch::check_output("--output", output);
  client::Connection engine = diagnostics::connect_to_engine("capture");
  const Json device = diagnostics::statistics(engine, request.device).at("devices").at(0);
  const std::string name = device.at("name");
  diagnostics::CaptureRings rings{
      engine, {abi::device_name(name), request.snap_length}, device.at("cores").size()};
  std::signal(SIGPIPE, SIG_IGN);
  fabric::PcapWriter pcap{output.empty() ? os::duplicate(STDOUT_FILENO)
                                         : launch::open_output(output)};
  diagnostics::Vigil vigil{engine, request.duration};
  os::log("capturing on " + name);

  const std::uint64_t written =
      rings.record(pcap, vigil, request.max_frames != 0 ? request.max_frames : UINT64_MAX);
  const std::error_code failure = pcap.flush();
  if (failure == std::errc::broken_pipe) return;  // The reader has seen enough.
  if (failure) throw std::system_error(failure, "capture");
  os::log(fmt::format("{} frames captured, {} missed", written, rings.missed()));
  is_tenant(device) ? vigil.finish("the tenant has been removed, or the engine has gone")
                    : vigil.finish();
}

}  // namespace spindrift::app::inspect
