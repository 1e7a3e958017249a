// One direction of a connection, and the model that it is checked against.
//
// The model is RC as an application understands it: requests take effect one after another, in the
// order posted, once each. If the connection breaks, what took effect is a prefix of them that
// includes every one that was reported as successful. A message that was delivered does not time
// out, whatever its receiver does next, and pages that have been unmapped are out of reach.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "property/draws.hpp"
#include "sim/application.hpp"

namespace spindrift::property {

/// The memory that an engine has a right to touch at this moment.
class Ledger {
 public:
  void lend(const ibv_sge& range);
  void reclaim(const ibv_sge& range) { lent_.erase(range.length > 0 ? range.addr : 0); }
  /// Nothing that is lent covers an unmapped range, until it is mapped again.
  void unmap(AddressRange range) { unmapped_[range.start] = range.end; }
  void map(AddressRange range) { unmapped_.erase(range.start); }
  bool covers(std::uint64_t address, std::uint64_t length) const;

 private:
  std::map<std::uint64_t, std::uint64_t> lent_;  // start to end
  std::map<std::uint64_t, std::uint64_t> unmapped_;
};

/// Starts on a page, so that a seed unmaps the same bytes in every run.
class AlignedBuffer : NonMovable {
 public:
  explicit AlignedBuffer(const Buffer& contents);

  std::span<std::uint8_t> bytes() const { return bytes_; }

 private:
  Buffer storage_;
  std::span<std::uint8_t> bytes_;
};

struct End {
  sim::Application* application = nullptr;
  std::unique_ptr<sim::Application::QueuePair> qp;
  bool discarded = false;      // reset or destroyed, so no more completions come
  bool has_forgotten = false;  // reset or restarted, so it acknowledges nothing again
};

class Stream : NonMovable {
 public:
  enum class Flaw { none, local_key, remote_key, remote_bounds };

  Stream(End& requester, End& responder, Ledger& ledger, Random& random, std::uint32_t mtu);

  ~Stream();

  void post_request(Flaw flaw = Flaw::none);
  /// Posts up to this many of the receives that the requests so far will need.
  void post_receives(std::size_t count);
  /// Posts a signalled request, so that all before it are reported.
  void close();
  /// Checks the completions that have come.
  void poll();
  bool is_finished() const;
  /// Checks memory. Call once nothing moves any more.
  void verify() const;

  /// From now on the first failure may have one of these statuses, and flushes may follow it.
  void allow(std::initializer_list<ibv_wc_status> statuses) { allowed_.insert(statuses); }
  void deregister_source();
  void deregister_target();
  /// Begins to unmap a page of the source or of the target. A later poll() ends the call, which
  /// may turn out to have failed.
  void unmap_a_page(bool of_target, bool succeeds);
  /// The engine has promised to leave alone the buffers of an end that has been discarded.
  void on_discarded();

  std::size_t succeeded() const { return succeeded_; }
  /// How many messages have been reported to their receiver, and not yet to their sender.
  std::size_t unconfirmed() const;

 private:
  struct Request {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    std::vector<ibv_sge> ranges{};
    Buffer data{};  // what is sent, or what should come back
    std::size_t offset = 0;
    std::uint64_t compare_add = 0;
    std::uint64_t swap = 0;
    std::uint32_t immediate = 0;
    bool signalled = false;
    bool flawed = false;
  };
  struct Receive {
    std::size_t request;
    std::vector<ibv_sge> ranges;
  };
  /// A registered region, handed out piece by piece and never reused.
  struct Scratch {
    AlignedBuffer memory;
    std::span<std::uint8_t> bytes = memory.bytes();
    std::uint32_t key = 0;
    std::size_t used = 0;
  };

  struct Unmapping {
    sim::Application* application;
    std::uint32_t key;
    AddressRange range;
    bool succeeds;
    std::uint32_t polls_left;
  };

  void go_on_unmapping();
  Request draw_request(Flaw flaw);
  void post(Request request, Flaw flaw);
  std::size_t draw_size();
  std::vector<ibv_sge> carve(Scratch& scratch, std::size_t size);
  bool overtakes_a_read(const Request& request) const;
  static void execute(const Request& request, Buffer& target, Buffer* result);
  void on_send_completion(const ibv_wc& completion);
  void on_receive_completion(const ibv_wc& completion);
  void retire(const Request& request);
  void check_failure(ibv_wc_status status, bool& has_failed) const;
  bool is_partly_written(const Request& request, const Buffer& before) const;

  End& requester_;
  End& responder_;
  Ledger& ledger_;
  Random& random_;
  std::uint32_t mtu_;

  Scratch source_;
  Scratch sink_;
  Buffer initial_;
  AlignedBuffer target_memory_{initial_};
  std::span<std::uint8_t> target_ = target_memory_.bytes();
  Buffer model_;
  std::uint32_t target_key_;
  ibv_mw window_;
  ibv_mr window_region_{};
  bool window_is_bound_ = false;

  std::vector<Request> requests_;
  std::vector<Receive> receives_;
  std::deque<std::size_t> needing_receive_;
  std::size_t completed_ = 0;
  std::size_t succeeded_ = 0;
  std::size_t receives_completed_ = 0;
  std::size_t receives_succeeded_ = 0;
  std::set<ibv_wc_status> allowed_;
  std::optional<Unmapping> unmapping_;
  bool has_timed_out_ = false;  // the first request that did not succeed
  bool sends_failed_ = false;
  bool receives_failed_ = false;
};

}  // namespace spindrift::property
