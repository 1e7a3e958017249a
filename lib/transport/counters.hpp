#pragma once

#include <cstdint>

namespace spindrift::transport {

/// A counter has mlx5's name, where mlx5 has the same counter.
struct Counters {
  std::uint64_t rx_send_requests = 0;
  std::uint64_t rx_write_requests = 0;
  std::uint64_t rx_read_requests = 0;
  std::uint64_t rx_atomic_requests = 0;
  std::uint64_t out_of_buffer = 0;
  std::uint64_t out_of_sequence = 0;
  std::uint64_t duplicate_request = 0;
  std::uint64_t packet_seq_err = 0;
  std::uint64_t implied_nak_seq_err = 0;
  std::uint64_t local_ack_timeout_err = 0;
  std::uint64_t rnr_nak_retry_err = 0;
  std::uint64_t req_cqe_error = 0;
  std::uint64_t resp_cqe_error = 0;
  std::uint64_t req_remote_access_errors = 0;
  std::uint64_t resp_remote_access_errors = 0;
  std::uint64_t req_transport_retries_exceeded = 0;
  std::uint64_t req_rnr_retries_exceeded = 0;
  std::uint64_t rc_sent = 0;  // It counts requests and responses, but no acknowledgements.
  std::uint64_t rc_resent = 0;
  std::uint64_t srd_sent = 0;  // It counts requests and data, but no answers.
  std::uint64_t srd_refused = 0;
  std::uint64_t srd_ignored = 0;
  std::uint64_t srd_overloaded = 0;
  std::uint64_t unreliable_sent = 0;
  std::uint64_t unreliable_dropped = 0;
  std::uint64_t bad_qkey = 0;
  std::uint64_t np_ecn_marked_roce_packets = 0;
  std::uint64_t np_cnp_sent = 0;
  std::uint64_t rp_cnp_handled = 0;
  std::uint64_t rp_cnp_ignored = 0;

  std::uint64_t allocation_failures = 0;  // It is reported with those of the other layers.

  void for_each(auto&& visit) const {
    visit("rx_send_requests", rx_send_requests);
    visit("rx_write_requests", rx_write_requests);
    visit("rx_read_requests", rx_read_requests);
    visit("rx_atomic_requests", rx_atomic_requests);
    visit("out_of_buffer", out_of_buffer);
    visit("out_of_sequence", out_of_sequence);
    visit("duplicate_request", duplicate_request);
    visit("packet_seq_err", packet_seq_err);
    visit("implied_nak_seq_err", implied_nak_seq_err);
    visit("local_ack_timeout_err", local_ack_timeout_err);
    visit("rnr_nak_retry_err", rnr_nak_retry_err);
    visit("req_cqe_error", req_cqe_error);
    visit("resp_cqe_error", resp_cqe_error);
    visit("req_remote_access_errors", req_remote_access_errors);
    visit("resp_remote_access_errors", resp_remote_access_errors);
    visit("req_transport_retries_exceeded", req_transport_retries_exceeded);
    visit("req_rnr_retries_exceeded", req_rnr_retries_exceeded);
    visit("rc_sent", rc_sent);
    visit("rc_resent", rc_resent);
    visit("srd_sent", srd_sent);
    visit("srd_refused", srd_refused);
    visit("srd_ignored", srd_ignored);
    visit("srd_overloaded", srd_overloaded);
    visit("unreliable_sent", unreliable_sent);
    visit("unreliable_dropped", unreliable_dropped);
    visit("bad_qkey", bad_qkey);
    visit("np_ecn_marked_roce_packets", np_ecn_marked_roce_packets);
    visit("np_cnp_sent", np_cnp_sent);
    visit("rp_cnp_handled", rp_cnp_handled);
    visit("rp_cnp_ignored", rp_cnp_ignored);
  }
};

}  // namespace spindrift::transport
