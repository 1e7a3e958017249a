#include "host/pci/vhost/vhost_function.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <system_error>
#include <utility>

#include "base/event_limit.hpp"
#include "host/pci/dma/dma_engine.hpp"
#include "host/pci/vhost/card_mailbox.hpp"
#include "host/pci/vhost/iotlb_engine.hpp"
#include "host/pci/vhost/memory_table.hpp"
#include "host/pci/vhost/translator.hpp"
#include "host/pci/vhost/vhost_user.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"

namespace spindrift::pci::vhost {
namespace {

constexpr std::uint64_t has_block_size = 1U << 6;
constexpr std::uint64_t offered_features =
    has_block_size | has_protocol_features | virtio::version_1 | virtio::access_platform;
constexpr std::uint64_t offered_protocol = protocol::multiqueue | protocol::reply_ack |
                                           protocol::backend_requests | protocol::config |
                                           protocol::inflight;
constexpr int max_requests_served = 64;
constexpr Duration beat_period = 250ms;

/// The disk has no sectors, and they are of a size that firmware and Linux decline. So it is not
/// booted from, and does not take a real disk's name.
std::array<std::byte, ConfigRange::max_size> disk_configuration() {
  constexpr std::size_t block_size_offset = 20;
  constexpr std::uint32_t block_size = 520;
  std::array<std::byte, ConfigRange::max_size> bytes{};
  std::memcpy(&bytes[virtio::mark_offset], virtio::mark.data(), virtio::mark.size());
  std::memcpy(&bytes[block_size_offset], &block_size, sizeof block_size);
  return bytes;
}

/// QEMU stops the device in the same words whether the guest is paused or has reset it. But it
/// keeps the file for requests in flight mapped until a reset, and a mapped file cannot be sealed.
class ResetWitness {
 public:
  static os::Descriptor create_file() {
    os::Descriptor file{
        os::check(::memfd_create("inflight", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create")};
    os::check(::ftruncate(file.get(), io_page), "ftruncate");
    return file;
  }

  void watch(os::Descriptor file) { file_ = std::move(file); }
  bool may_have_been_reset() const {
    return ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_WRITE) == 0 || errno != EBUSY;
  }

 private:
  os::Descriptor file_;
};

class VhostFunction final : public Function, Mailbox {
 public:
  VhostFunction(os::Descriptor listener, std::string name,
                std::unique_ptr<memory::CopyEngine> mover)
      : name_(std::move(name)),
        listener_(poller_, std::move(listener), Source::caller, edge),
        engine_(iotlb_, demands_, alarm_.descriptor(), std::move(mover)) {
    make_nonblocking(listener_.descriptor());
  }
  ~VhostFunction() override {
    engine_.abort();
    if (is_running_) queues_.leave();
  }

  Mailbox& mailbox() override { return *this; }
  void import(AddressRange range, bool is_writable) override {
    translator_.import(range, is_writable);
    serve_again();
  }
  void expect_unmap() override { translator_.stop_looking_ahead(); }
  memory::CopyEngine& copy_engine() override { return engine_; }
  void set_waker(std::function<void()> waker) override { waker_ = std::move(waker); }

 private:
  using Watch = os::Poller::Watch;
  static constexpr auto edge = os::Poller::Trigger::edge;
  enum Source : std::uint64_t { caller, doorbell, timer, own_alarm, host };

  /// One connection of QEMU's.
  struct Frontend {
    Frontend(os::Poller& poller, os::Descriptor connected)
        : socket(poller, std::move(connected), Source::host, edge) {}

    Watch socket;
    MessageReader requests;
    std::optional<Watch> miss_socket;
    MessageReader replies;
    std::uint64_t features = 0;
    std::uint64_t protocol_features = 0;
    MemoryTable memory;
    std::array<std::optional<Watch>, virtio::queue_count> kicks;  // A started queue has one.
    std::array<bool, virtio::queue_count> is_enabled{};
    ResetWitness witness;
  };

  const os::Descriptor& events() const override { return poller_.descriptor(); }
  void serve(Listener& listener) override;
  bool send(std::span<const std::byte> message) override;

  static void make_nonblocking(const os::Descriptor& file) {
    os::check(::fcntl(file.get(), F_SETFL, O_NONBLOCK), "fcntl");
  }
  void serve_again() const { os::ring(alarm_.descriptor()); }
  void complain(const std::string& text);
  bool has_both_queues() const { return frontend_->kicks[virtio::to_host].has_value(); }

  void serve_once(Listener& listener);
  void on_timer();
  void accept_caller();
  void talk(void (VhostFunction::*step)());
  void take_requests();
  void take_replies();
  void send_misses();
  void hang_up();

  void handle(Message& message);
  void handle_queue(Message& message);
  void handle_iotlb(const Message& message);
  void replace_memory(const Message& message);
  void send_configuration(const Message& message);
  void send_inflight_file(const Message& message);
  void reply(const Header& request, const auto& payload);
  void acknowledge(const Header& request);

  void start_if_ready();
  void stop();
  void end_host_if_reset();
  void when_drained(std::function<void()> action);

  std::string name_;
  EventLimit complaints_{10, 60s};
  std::function<void()> waker_ = [] {};
  os::Poller poller_;
  Watch listener_;
  Watch alarm_{poller_, os::create_alarm(), Source::own_alarm, edge};
  Watch timer_{poller_, os::create_timer(), Source::timer, edge};
  std::optional<Frontend> frontend_;

  Iotlb iotlb_;
  Demands demands_;
  IotlbEngine engine_;
  Translator translator_{iotlb_, demands_};
  CardMailbox queues_{translator_, [this](const std::string& text) { complain(text); }};

  bool has_caller_ = false;
  bool is_running_ = false;
  bool is_timer_set_ = false;
  bool awaits_room_ = false;
  /// No request is read while this waits for the copies in flight.
  std::function<void()> after_drain_;
};

void VhostFunction::complain(const std::string& text) {
  if (complaints_.admits(Instant{std::chrono::steady_clock::now().time_since_epoch()}))
    os::log(name_ + ": " + text);
}

void VhostFunction::serve(Listener& listener) {
  try {
    serve_once(listener);
  } catch (...) {
    serve_again();  // The edges that announced the rest of the work have been taken.
    throw;
  }
}

void VhostFunction::serve_once(Listener& listener) {
  bool has_news = false;
  for (const epoll_event& event : poller_.wait(0s)) {
    const std::uint64_t source = event.data.u64;
    has_caller_ |= source == Source::caller;
    has_news |= source == Source::host;
    if (source == Source::doorbell) waker_();
    if (source == Source::timer) on_timer();
  }
  talk(&VhostFunction::take_requests);
  if (has_caller_ && !after_drain_) accept_caller();

  if (queues_.take_reset()) listener.on_reset();
  if (is_running_ && (has_both_queues() ? queues_.serve(listener) : queues_.serve_as_disk()))
    serve_again();
  if (translator_.settle_demands()) waker_();
  if (is_running_ && !after_drain_) talk(&VhostFunction::send_misses);

  if (has_news && std::exchange(awaits_room_, false)) serve_again();
  if (queues_.has_host() && !std::exchange(is_timer_set_, true))
    os::set_timer(timer_.descriptor(), beat_period);
}

bool VhostFunction::send(std::span<const std::byte> message) {
  const bool had_host = queues_.has_host();
  if (is_running_ && !translator_.must_precede_mail() && queues_.send(message)) return true;
  // The failure may have left a miss to send, or a reset to report.
  if (translator_.take_new_want() || had_host != queues_.has_host()) serve_again();
  awaits_room_ = true;
  return false;
}

void VhostFunction::on_timer() {
  is_timer_set_ = false;
  queues_.beat();
  if (!is_running_ && queues_.has_host()) end_host_if_reset();
}

void VhostFunction::accept_caller() {
  os::Descriptor socket{::accept4(listener_.descriptor().get(), nullptr, nullptr, SOCK_CLOEXEC)};
  if (!socket) {
    const int error = errno;
    has_caller_ = false;
    if (error != EAGAIN) complain("cannot accept: " + std::generic_category().message(error));
    return;
  }
  if (frontend_) {
    complain("a second client of the vhost-user socket was turned away; each guest needs its own");
  } else {
    frontend_.emplace(poller_, std::move(socket));
  }
  serve_again();
}

void VhostFunction::talk(void (VhostFunction::*step)()) {
  if (!frontend_) return;
  try {
    (this->*step)();
  } catch (const HungUp&) {
    hang_up();
  } catch (const std::runtime_error& error) {
    complain(std::string{"the client of the vhost-user socket was dropped: "} + error.what());
    hang_up();
  }
}

/// QEMU unmaps without asking once the socket has closed, so that comes last.
void VhostFunction::hang_up() {
  is_running_ = false;
  queues_.reset();
  translator_.forget_misses();
  when_drained([this] {
    frontend_.reset();
    for (std::size_t index = 0; index < virtio::queue_count; ++index) queues_.queue(index) = {};
  });
  serve_again();
}

void VhostFunction::when_drained(std::function<void()> action) {
  after_drain_ = std::move(action);
  engine_.begin_drain();
  if (!engine_.has_drained()) waker_();
}

void VhostFunction::take_requests() {
  for (int count = 0; count < max_requests_served; ++count) {
    if (after_drain_) {
      if (!engine_.has_drained()) return;
      std::exchange(after_drain_, {})();
      if (!frontend_) return;
    }
    std::optional message = frontend_->requests.receive(frontend_->socket.descriptor());
    take_replies();  // QEMU may have sent these before the request.
    if (!message) return;
    handle(*message);
  }
  serve_again();
}

void VhostFunction::take_replies() {
  if (!frontend_->miss_socket) return;
  while (const auto reply = frontend_->replies.receive(frontend_->miss_socket->descriptor()))
    translator_.on_reply(reply->read<std::uint64_t>() == 0, frontend_->memory);
}

void VhostFunction::send_misses() {
  while (const auto miss = translator_.next_miss())
    send_value(frontend_->miss_socket->descriptor(), Request::backend_iotlb, Header::needs_reply,
               *miss);
  if (translator_.has_more()) serve_again();
}

void VhostFunction::reply(const Header& request, const auto& payload) {
  send_value(frontend_->socket.descriptor(), request.request, Header::is_reply, payload);
}

void VhostFunction::acknowledge(const Header& request) {
  if ((request.flags & Header::needs_reply) != 0) reply(request, std::uint64_t{0});
}

void VhostFunction::handle(Message& message) {
  const Header& header = message.header;
  switch (header.request) {
    case Request::get_features: return reply(header, offered_features);
    case Request::get_protocol_features: return reply(header, offered_protocol);
    case Request::get_queue_num: return reply(header, std::uint64_t{virtio::queue_count});
    case Request::get_config: return send_configuration(message);
    case Request::get_inflight_fd: return send_inflight_file(message);
    case Request::set_mem_table: return replace_memory(message);
    case Request::iotlb: return handle_iotlb(message);

    case Request::set_features: frontend_->features = message.read<std::uint64_t>(); break;
    case Request::set_protocol_features:
      frontend_->protocol_features = message.read<std::uint64_t>();
      break;
    case Request::set_inflight_fd:
      end_host_if_reset();
      frontend_->witness.watch(message.take_descriptor());
      break;
    case Request::set_backend_req_fd:
      if (frontend_->miss_socket) throw std::runtime_error("it has sent a second socket");
      frontend_->miss_socket.emplace(poller_, message.take_descriptor(), Source::host, edge);
      break;
    case Request::set_owner:
    case Request::set_config: break;
    case Request::reset_owner:
      stop();
      queues_.reset();
      return when_drained([this, header] { acknowledge(header); });
    default: return handle_queue(message);
  }
  acknowledge(header);
}

void VhostFunction::handle_queue(Message& message) {
  const Header& header = message.header;
  const bool has_file =
      header.request >= Request::set_vring_kick && header.request <= Request::set_vring_err;
  if ((header.request < Request::set_vring_num || header.request > Request::set_vring_err) &&
      header.request != Request::set_vring_enable) {
    throw std::runtime_error("it has sent the unknown request " +
                             std::to_string(static_cast<std::uint32_t>(header.request)));
  }
  const auto state = message.read<VringState>();
  const std::uint32_t index = has_file ? state.index % no_descriptor : state.index;
  if (index >= virtio::queue_count) throw std::runtime_error("it has more than two queues");
  CardMailbox::Queue& queue = queues_.queue(index);
  switch (header.request) {
    case Request::set_vring_num: queue.layout.size = state.number; break;
    case Request::set_vring_base: queue.next = static_cast<std::uint16_t>(state.number); break;
    case Request::set_vring_addr: {
      const auto given = message.read<VringAddresses>();
      queue.layout = {queue.layout.size, given.descriptors, given.available, given.used};
      break;
    }
    case Request::set_vring_call:
      queue.interrupt = {};
      if ((state.index & no_descriptor) != 0) break;
      queue.interrupt = message.take_descriptor();
      make_nonblocking(queue.interrupt);
      break;
    case Request::set_vring_kick:
      frontend_->kicks[index].emplace(poller_, message.take_descriptor(),
                                      index == virtio::to_host ? Source::doorbell : Source::host,
                                      edge);
      break;
    case Request::set_vring_enable:
      if (state.number == 0) {
        stop();
        return when_drained([this, header] { acknowledge(header); });
      }
      frontend_->is_enabled[index] = true;
      start_if_ready();
      break;
    case Request::get_vring_base:
      stop();
      frontend_->kicks[index].reset();
      return when_drained(
          [this, header, base = VringState{index, queue.next}] { reply(header, base); });
    default: break;
  }
  acknowledge(header);
}

void VhostFunction::handle_iotlb(const Message& message) {
  const auto given = message.read<IotlbMessage>();
  if (given.type == IotlbMessage::Type::update) {
    translator_.on_update(given);
    return acknowledge(message.header);
  }
  if (given.type != IotlbMessage::Type::invalidate)
    throw std::runtime_error("it has sent an unknown kind of IOTLB message");
  // A range may reach the top of all addresses, and the size of them all is 0.
  const std::uint64_t end = given.address + given.size;
  translator_.invalidate({given.address, end > given.address ? end : io_address_limit});
  when_drained([this, header = message.header] { acknowledge(header); });
}

void VhostFunction::replace_memory(const Message& message) {
  const auto table = std::make_shared<MemoryTable>();
  try {
    *table = MemoryTable{message};
  } catch (const std::system_error& error) {
    // A failure would only make QEMU hang up and try again, every second.
    complain(std::string{"the guest is not served, since its memory cannot be used safely ("} +
             error.what() + "); give QEMU -object memory-backend-memfd,share=on, without hugetlb");
    stop();
    queues_.reset();
  }
  translator_.flush();
  when_drained([this, table, header = message.header] {
    frontend_->memory = std::move(*table);
    acknowledge(header);
  });
}

void VhostFunction::send_configuration(const Message& message) {
  const auto range = message.read<ConfigRange>();
  if (range.offset > ConfigRange::max_size || range.size > ConfigRange::max_size - range.offset)
    throw std::runtime_error("it has asked for more than the configuration");
  const std::array configuration = disk_configuration();
  std::array payload = message.payload;
  std::ranges::copy(std::span{configuration}.subspan(range.offset, range.size),
                    &payload[sizeof range]);
  send_bytes(frontend_->socket.descriptor(), Request::get_config, Header::is_reply,
             std::span{payload}.first(sizeof range + range.size));
}

void VhostFunction::send_inflight_file(const Message& message) {
  auto inflight = message.read<Inflight>();
  inflight.size = io_page;
  inflight.offset = 0;
  const os::Descriptor file = ResetWitness::create_file();
  send_value(frontend_->socket.descriptor(), Request::get_inflight_fd, Header::is_reply, inflight,
             std::array{file.get()});
}

void VhostFunction::start_if_ready() {
  const Frontend& frontend = *frontend_;
  if (is_running_ || !frontend.kicks[virtio::to_card] || !frontend.is_enabled[virtio::to_card] ||
      (has_both_queues() && !frontend.is_enabled[virtio::to_host])) {
    return;
  }
  if (frontend.protocol_features == 0) {
    return complain(
        "the guest is not served, since QEMU has reconnected without setting the function up. "
        "Before 9.1 it does so if the engine has restarted while no agent ran; restart QEMU");
  }
  if ((frontend.features & virtio::access_platform) == 0) {
    return complain(
        "the guest is not served, since the function is not behind an IOMMU; give QEMU -device "
        "intel-iommu,intremap=on,device-iotlb=on, and the function iommu_platform=on,ats=on");
  }
  if (!frontend.miss_socket || (frontend.protocol_features & protocol::reply_ack) == 0)
    return complain(
        "the guest is not served, since its hypervisor does not wait for invalidations");
  if (frontend.memory.empty()) return;
  end_host_if_reset();
  if (!has_both_queues()) queues_.reset();
  is_running_ = true;
}

/// A stopped device hears of no invalidation, so it must keep no translation.
void VhostFunction::stop() {
  frontend_->is_enabled = {};
  if (!std::exchange(is_running_, false)) return;
  translator_.flush();
  if (queues_.has_host()) {
    end_host_if_reset();
    os::set_timer(timer_.descriptor(), 10ms);  // QEMU resets the device just after stopping it.
  } else {
    queues_.reset();
  }
}

void VhostFunction::end_host_if_reset() {
  if (frontend_->witness.may_have_been_reset()) queues_.reset();
}

}  // namespace

std::unique_ptr<Function> open_function(os::Descriptor listener, const FunctionOptions& options) {
  return std::make_unique<VhostFunction>(
      std::move(listener), options.name,
      options.dma_device.empty() ? nullptr : open_dma_engine(options.dma_device));
}

}  // namespace spindrift::pci::vhost
