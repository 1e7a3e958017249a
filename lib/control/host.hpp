// What a card's host has on a tenant's device: its sessions and its rdma_cm channels.
//
// The host is no peer of the control socket, and can ask only for what this class names. Another
// thread, which speaks for the host, hands in jobs and takes out notes. The Server has the jobs
// done on the control thread, between other requests.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "abi/mailbox.hpp"
#include "base/address_range.hpp"
#include "base/mpsc_queue.hpp"
#include "control/client.hpp"

namespace spindrift::control {

class ControlListener;
class Server;

class Host : NonMovable {
 public:
  /// There is room for two events of each queue pair that a context can have.
  static constexpr std::size_t max_notes = std::size_t{2} * limits::max_qp;

  /// What a job and its answer need of the engine::HostInterface.
  enum class Care : std::uint8_t {
    none,
    in_the_background,  // It needs nothing, and its answer may be long.
    after_completions,  // The answer must not overtake completions.
    standing_still,     // The job needs a settled device, and then its answer does.
  };

  /// Nothing in it has been checked but its size.
  struct Job {
    /// Its answer is of the kind `ended`.
    static Job to_end(std::uint32_t session);
    Care care() const;

    abi::mailbox::Header header;
    std::vector<std::byte> body{};
    bool is_asked = true;
  };

  struct Answer {
    abi::mailbox::Header header;
    std::string body{};
    Care care = Care::none;
    std::size_t sent = 0;  // So much of the body has been passed on.
  };
  /// A request that names this memory has succeeded. Its answer follows.
  struct Pinned {
    AddressRange range;
    bool is_writable;
  };
  /// The session's rings are out of reach, or make no sense. It stays until a job ends it.
  struct Broken {
    std::uint32_t session;
  };
  using Note = std::variant<abi::mailbox::Event, Answer, Pinned, Broken>;

  /// The tenant must have a listener. Any thread may call `on_note`, which must not wait.
  Host(Server& server, engine::Device& tenant, engine::HostInterface& interface,
       std::function<void()> on_note);
  /// The interface must have been abandoned.
  ~Host();

  // These are for the thread that speaks for the host.

  /// Each job gets one answer. They are done in order.
  void submit(Job job);
  /// No job that has been submitted begins after this, and no earlier note is seen. The sessions
  /// and channels end before any later job, so the interface must be abandoned next.
  void dismiss();
  std::optional<Note> take_note();
  bool has_notes() const { return notes_.size() > 0; }
  /// Returns whether a note has found no room since dismiss().
  bool has_lost_notes() const { return lossy_epoch_ == epoch_; }

  // These are for the control thread.

  /// Does a job, or a part of a long one. Returns whether it has more to do.
  bool serve();
  const engine::Device& device() const { return tenant_; }
  void list_clients(std::vector<const Client*>& clients) const;
  std::size_t process_count() const;
  std::size_t cm_channel_count() const { return channels_.size(); }
  /// Counts all the sessions that there have been, by the way in which memory was reached.
  const std::map<std::string, std::uint64_t>& opened() const { return opened_; }

 private:
  class Context;
  class Channel;
  class LinkWatch;
  /// It counts the calls of dismiss().
  using Epoch = std::uint64_t;
  /// It is a reply's body, or none if there is no reply yet.
  using Outcome = std::optional<std::string>;

  /// Any thread may call this.
  void post(Epoch epoch, Note note) noexcept;
  void post(Note note) noexcept { post(served_epoch_, std::move(note)); }
  /// Returns false if it must be called again.
  bool clear();
  void work_on(const Job& job);
  Outcome execute(const Job& job);
  Context& context_of(const Job& job) const;
  Channel& find_channel(std::uint32_t number) const;

  abi::Open::Reply open(std::uint32_t number, const abi::mailbox::Opening& opening);
  std::string forward(Context& context, std::span<const std::byte> message);
  template <class Request>
  std::string forward(Context& context, std::span<const std::byte> body);
  Outcome end(const Job& job);
  void open_channel(std::uint32_t number);
  std::string execute_on_channel(const Job& job);
  void list(const Job& job);
  std::string read_counters() const;
  std::string describe() const;
  void announce_link();

  Server& server_;
  engine::Device& tenant_;
  engine::HostInterface& interface_;
  std::function<void()> on_note_;

  std::mutex mutex_;  // It guards the jobs, and the changes of the epoch. No core takes it.
  std::deque<Job> jobs_;
  std::atomic<Epoch> epoch_ = 1;
  std::atomic<Epoch> served_epoch_ = 1;  // The sessions and the channels are of this one.
  std::atomic<Epoch> lossy_epoch_ = 0;
  MpscQueue<std::pair<Epoch, Note>> notes_;

  std::optional<Job> unfinished_;
  std::string description_;  // It is what the host was last told, and empty before its hello.
  std::map<std::string, std::uint64_t> opened_;
  std::unique_ptr<LinkWatch> link_watch_;
  std::map<std::uint32_t, std::unique_ptr<Context>> contexts_;
  std::map<std::uint32_t, std::unique_ptr<Channel>> channels_;
  std::atomic<bool> is_formatting_ = false;
  std::future<void> listing_;
  ControlListener& listener_;  // It comes last, since the Server calls us once we have it.
};

}  // namespace spindrift::control
