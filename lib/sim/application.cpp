#include "sim/application.hpp"

namespace spindrift::sim {

Application::Application(World& world, engine::Device& device, MemoryBehaviour behaviour)
    : address_(device.addresses().front().ip),
      cores_(device.slices().size()),
      behaviour_(std::move(behaviour)),
      session_(device, std::make_unique<Memory>(behaviour_, world.random().next()), *this,
               new_arena(cores_ * sizeof(abi::Doorbell))),
      pd_(session_.handle(abi::AllocPd{}).handle),
      xrcd_(session_.handle(abi::OpenXrcd{.may_create = 1}, engine::XrcdFile{}).handle) {}

std::span<std::byte> Application::new_arena(std::size_t size) {
  return std::as_writable_bytes(
      std::span{arenas_.emplace_back((size + sizeof(Line) - 1) / sizeof(Line))});
}

std::vector<std::span<std::byte>> Application::arenas() {
  std::vector<std::span<std::byte>> all;
  all.reserve(arenas_.size());
  for (std::vector<Line>& arena : arenas_) all.push_back(std::as_writable_bytes(std::span{arena}));
  return all;
}

abi::Place Application::place(abi::RingShape shape, std::size_t count) {
  session_.add_arena(new_arena(count * shape.bytes()));
  return {.arena = arenas_.size() - 1};
}

std::uint32_t Application::register_memory(std::span<std::uint8_t> bytes, unsigned access) {
  return register_memory(reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), access);
}

std::uint32_t Application::register_memory(std::uint64_t address, std::uint64_t size,
                                           unsigned access) {
  return session_.handle(abi::RegisterRegion{pd_, access, address, address, size}).handle;
}

std::uint32_t Application::register_pages(std::span<std::uint8_t> bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const AddressRange range{address, address + bytes.size()};
  const auto place_of = [this](std::size_t size) {
    session_.add_arena(new_arena(size));
    return abi::Place{.arena = arenas_.size() - 1};
  };
  if (!gate_) gate_ = place_of(sizeof(abi::CopyGate));
  const abi::RegisterRegion request{pd_,
                                    any_access,
                                    address,
                                    address,
                                    bytes.size(),
                                    1,
                                    place_of(abi::PageMap::bytes_for(range)),
                                    *gate_};
  const std::uint32_t key = session_.handle(request).handle;
  page_maps_.insert_or_assign(key, abi::PageMap{memory_at(request.page_map), range});
  return key;
}

void Application::begin_unmapping(std::uint32_t key, AddressRange range) {
  page_maps_.at(key).set_leaving(range, true);
  if (gate_) reinterpret_cast<abi::CopyGate*>(memory_at(*gate_))->note_marked_pages();
}

void Application::end_unmapping(std::uint32_t key, AddressRange range, bool has_left) {
  if (has_left) page_maps_.at(key).set_gone(range);
  page_maps_.at(key).set_leaving(range, false);
}

ibv_mw Application::create_window(ibv_mw_type type) {
  const std::uint32_t key = session_.handle(abi::CreateWindow{pd_, type}).handle;
  return {nullptr, nullptr, key, key, type};
}

Completions::Completions(Application& application, std::uint32_t entries)
    : application_(application),
      ring_(application.place(abi::completion_ring_shape(entries), application.cores_)),
      poller_(application.memory_at(ring_), entries, application.cores_),
      handle_(
          application.session_.handle(abi::CreateCompletionQueue{.ring = ring_, .entries = entries})
              .handle) {}

Completions::~Completions() { application_.session_.handle(abi::DestroyCompletionQueue{handle_}); }

std::optional<ibv_wc> Completions::poll() {
  ibv_wc completion{};
  if (poller_.poll(1, &completion) == 0) return {};
  return completion;
}

Application::XrcQueue::XrcQueue(Application& application, std::uint32_t depth)
    : application_(application),
      completions_(application, depth),
      ring_(application.place(abi::receive_ring_shape(depth, 1))),
      created_(application.session_.handle(abi::CreateSrq{
          ring_, 0, application.pd_, depth, 1, application.xrcd_, completions_.handle()})),
      receives_(application.memory_at(ring_), depth, 1) {}

Application::XrcQueue::~XrcQueue() {
  application_.session_.handle(abi::DestroySrq{created_.handle});
}

Application::QueuePair::QueuePair(Application& application, const QueuePairOptions& options)
    : application_(application),
      request_([&] {
        const auto completions = [&](std::optional<Completions>& own) {
          return options.completions != nullptr
                     ? options.completions->handle()
                     : own.emplace(application, 2 * options.depth).handle();
        };
        const ibv_qp_cap capacity{options.depth, options.depth, 4, 4, limits::inline_size};
        return abi::CreateQueuePair{
            .send_ring = application.place(abi::send_ring_shape(capacity, options.type)),
            .receive_ring = application.place(abi::receive_ring_shape(capacity)),
            .pd = application.pd_,
            .send_completions = completions(send_completions_),
            .receive_completions = completions(receive_completions_),
            .type = options.type,
            .capacity = capacity,
            .xrcd = application.xrcd_};
      }()),
      sends_(application.memory_at(request_.send_ring), request_.capacity, options.type),
      receives_(application.memory_at(request_.receive_ring), request_.capacity.max_recv_wr,
                request_.capacity.max_recv_sge),
      created_(application.session_.handle(request_)) {}

Application::QueuePair::~QueuePair() {
  application_.session_.handle(abi::DestroyQueuePair{created_.handle});
}

ibv_qp_state Application::QueuePair::state() const {
  return application_.session_.handle(abi::QueryQueuePair{created_.handle}).qp_state;
}

void Application::QueuePair::connect(const wire::IpAddress& peer, std::uint32_t peer_number,
                                     const ConnectionOptions& options) {
  engine::connect(application_.session_, created_.handle, request_.qp_type(), {peer, peer_number},
                  options);
}

void Application::QueuePair::move_to(ibv_qp_state state) {
  abi::ModifyQueuePair request{.handle = created_.handle, .mask = IBV_QP_STATE};
  request.attributes.qp_state = state;
  application_.session_.handle(request);
}

int Application::QueuePair::finish(client::Posted posted) {
  auto* doorbells = reinterpret_cast<abi::Doorbell*>(application_.memory_at({}));
  if (posted.needs_doorbell) doorbells[created_.core].ring(created_.handle);
  return posted.error;
}

int Application::QueuePair::post(ibv_send_wr request) {
  return finish(sends_.post(&request, nullptr));
}

int Application::QueuePair::post_to(const abi::SendEntry::Datagram& destination,
                                    ibv_send_wr request) {
  return finish(sends_.post_to(destination, &request));
}

int Application::QueuePair::post(ibv_recv_wr request) {
  return finish(receives_.post(&request, nullptr));
}

void connect(Application::QueuePair& a, Application::QueuePair& b,
             const ConnectionOptions& options) {
  a.connect(b.address(), b.number(), options);
  b.connect(a.address(), a.number(), options);
}

}  // namespace spindrift::sim
