#include "sim/application.hpp"

namespace spindrift::sim {

Application::Application(World& world, engine::Device& device, MemoryBehaviour behaviour)
    : address_(device.addresses().front().ip),
      behaviour_(std::move(behaviour)),
      context_(device, world.card_of(device),
               std::make_unique<Memory>(behaviour_, world.random().next()),
               static_cast<engine::EventSink&>(*this)),
      pd_(context_.call(abi::AllocPd{}).handle),
      xrcd_(context_.call(abi::OpenXrcd{.may_create = 1}, engine::XrcdFile{}).handle) {}

std::uint32_t Application::register_memory(std::span<std::uint8_t> bytes, unsigned access) {
  return register_memory(reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), access);
}

std::uint32_t Application::register_memory(std::uint64_t address, std::uint64_t size,
                                           unsigned access) {
  Card* card = context_.card();
  const std::uint64_t pinned =
      card != nullptr ? card->copy_engine().map(address, behaviour_) : address;
  const std::uint32_t key =
      context_.call(abi::RegisterRegion{pd_, access, pinned, address, size}).handle;
  if (card != nullptr) io_addresses_[key] = pinned;
  return key;
}

std::uint32_t Application::register_pages(std::span<std::uint8_t> bytes) {
  if (context_.card() != nullptr) return register_memory(bytes);
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const AddressRange range{address, address + bytes.size()};
  if (!gate_) gate_ = context_.arenas().allocate(sizeof(abi::CopyGate));
  // Its memory lasts as long as the context, since private arenas reclaim nothing.
  const client::Arenas::Block page_map = context_.arenas().allocate(abi::PageMap::bytes_for(range));
  const abi::RegisterRegion request{pd_,          any_access, address,          address,
                                    bytes.size(), 1,          page_map.place(), gate_->place()};
  const std::uint32_t key = context_.call(request).handle;
  page_maps_.insert_or_assign(key, abi::PageMap{page_map.memory(), range});
  return key;
}

void Application::begin_unmapping(std::uint32_t key, AddressRange range) {
  if (Card* card = context_.card()) return card->copy_engine().unmap(io_addresses_.at(key), range);
  page_maps_.at(key).set_leaving(range, true);
  if (gate_) reinterpret_cast<abi::CopyGate*>(gate_->memory())->note_marked_pages();
}

void Application::end_unmapping(std::uint32_t key, AddressRange range, bool has_left) {
  if (Card* card = context_.card()) {
    if (!has_left) card->copy_engine().map_again(io_addresses_.at(key), range);
    return;
  }
  if (has_left) page_maps_.at(key).set_gone(range);
  page_maps_.at(key).set_leaving(range, false);
}

ibv_mw Application::create_window(ibv_mw_type type) {
  const std::uint32_t key = context_.call(abi::CreateWindow{pd_, type}).handle;
  return {nullptr, nullptr, key, key, type};
}

Completions::Completions(Application& application, std::uint32_t entries)
    : application_(application),
      cq_(application.context_.arenas(), entries, application.context_.cores()) {
  cq_.create(application.context_, {.channel = 0});
}

void Completions::resize(std::uint32_t entries) {
  Context& context = application_.context_;
  cq_.resize(context, {context.arenas(), entries, context.cores()});
}

Completions::~Completions() {
  application_.context_.call(abi::DestroyCompletionQueue{cq_.handle()});
}

std::optional<ibv_wc> Completions::poll() {
  ibv_wc completion{};
  if (cq_.poller().poll(1, &completion) == 0) return {};
  return completion;
}

Application::XrcQueue::XrcQueue(Application& application, std::uint32_t depth)
    : application_(application),
      completions_(application, depth),
      srq_(application.context_.arenas(), depth, 1) {
  srq_.create(
      application.context_,
      {.pd = application.pd_, .xrcd = application.xrcd_, .completions = completions_.handle()});
}

Application::XrcQueue::~XrcQueue() { application_.context_.call(abi::DestroySrq{srq_.handle()}); }

Application::QueuePair::QueuePair(Application& application, const QueuePairOptions& options)
    : application_(application),
      qp_(application.context_.arenas(), options.type,
          {options.depth, options.depth, 4, 4, limits::inline_size}) {
  const auto cq = [&](std::optional<Completions>& own) {
    return options.completions != nullptr ? options.completions->handle()
                                          : own.emplace(application, 2 * options.depth).handle();
  };
  qp_.create(application.context_, {.pd = application.pd_,
                                    .send_completions = cq(send_completions_),
                                    .receive_completions = cq(receive_completions_),
                                    .xrcd = application.xrcd_});
}

Application::QueuePair::~QueuePair() {
  application_.context_.call(abi::DestroyQueuePair{qp_.created().handle});
}

ibv_qp_state Application::QueuePair::state() const {
  return application_.context_.call(abi::QueryQueuePair{qp_.created().handle}).qp_state;
}

void Application::QueuePair::connect(const wire::IpAddress& peer, std::uint32_t peer_number,
                                     const ConnectionOptions& options) {
  client::connect(application_.context_, qp_.created().handle, qp_.type(),
                  {peer.bytes, peer_number}, options);
}

void Application::QueuePair::move_to(ibv_qp_state state) {
  abi::ModifyQueuePair request{.handle = qp_.created().handle, .mask = IBV_QP_STATE};
  request.attributes.qp_state = state;
  application_.context_.call(request);
}

void connect(Application::QueuePair& a, Application::QueuePair& b,
             const ConnectionOptions& options) {
  a.connect(b.address(), b.number(), options);
  b.connect(a.address(), a.number(), options);
}

}  // namespace spindrift::sim
