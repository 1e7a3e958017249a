// A client directs its server over a stream, with a line of JSON for each request and each reply.
#pragma once

#include "perf/line_reader.hpp"
#include "perf/run.hpp"

namespace spindrift::perf {

/// This stands for the server at the client's end. Its calls throw what the server has failed with.
class Server {
 public:
  explicit Server(os::Descriptor socket) : socket_(std::move(socket)) {}

  struct Prepared {
    PeerInfo peer_info;
    SetupCost cost;
  };
  /// Ends the last run, if it is still going.
  Prepared prepare(const Plan& plan, const PeerInfo& own);
  void start();
  Tally tally();
  void finish();

 private:
  auto call(const auto& request);

  os::Descriptor socket_;
  os::Descriptor no_stop_;
  LineReader replies_{socket_.get(), no_stop_};
};

/// Returns once the client has gone.
void serve(const os::Descriptor& client, Port& port, const os::Descriptor& stop);

}  // namespace spindrift::perf
