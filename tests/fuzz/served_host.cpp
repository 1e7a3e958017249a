#include "fuzz/served_host.hpp"

#include <algorithm>
#include <cstring>

#include "host/process/address_space.hpp"

namespace spindrift::fuzz {

void MailboxPair::reset(bool is_connected) {
  const std::lock_guard lock{mutex_};
  is_connected_ = is_connected;
  for (End& end : ends_) {
    end.inbox.clear();
    end.is_reset = true;
    os::ring(end.alarm);
  }
}

void MailboxPair::End::serve(Listener& listener) {
  std::unique_lock lock{pair.mutex_};
  eventfd_t rings = 0;
  ::eventfd_read(alarm.get(), &rings);
  const bool was_reset = std::exchange(is_reset, false);
  const auto messages = std::exchange(inbox, {});
  if (messages.size() == capacity) os::ring(pair.ends_[other].alarm);
  lock.unlock();
  if (was_reset) listener.on_reset();
  for (const std::vector<std::byte>& message : messages) listener.on_message(message);
}

bool MailboxPair::End::send(std::span<const std::byte> message) {
  const std::lock_guard lock{pair.mutex_};
  End& to = pair.ends_[other];
  if (!pair.is_connected_ || is_reset || to.inbox.size() == capacity) return false;
  to.inbox.emplace_back(message.begin(), message.end());
  os::ring(to.alarm);
  return true;
}

void MappedMemory::map(std::uint64_t io_address, std::span<std::byte> bytes, bool is_writable) {
  const std::lock_guard lock{mutex_};
  mappings_[io_address] = {bytes, is_writable};
}

void MappedMemory::unmap(AddressRange io_addresses) {
  const std::lock_guard lock{mutex_};
  mappings_.erase(mappings_.lower_bound(io_addresses.start),
                  mappings_.lower_bound(io_addresses.end));
}

bool MappedMemory::has_any_in(AddressRange io_addresses) const {
  const std::lock_guard lock{mutex_};
  return mappings_.lower_bound(io_addresses.start) != mappings_.lower_bound(io_addresses.end);
}

MappedMemory::Verdict MappedMemory::submit(const memory::Transfer& transfer) {
  if (is_stuck) return Verdict::later;
  const std::lock_guard lock{mutex_};
  const auto next = mappings_.upper_bound(transfer.address);
  if (next == mappings_.begin()) return Verdict::refused;
  const auto& [start, mapping] = *std::prev(next);
  const bool is_store = transfer.direction == memory::Transfer::Direction::store;
  const std::uint64_t offset = transfer.address - start;
  if (offset > mapping.bytes.size() || transfer.length > mapping.bytes.size() - offset ||
      (is_store && !mapping.is_writable))
    return Verdict::refused;
  void* far = &mapping.bytes[offset];
  std::memcpy(is_store ? far : transfer.local, is_store ? transfer.local : far, transfer.length);
  ++made_;
  return Verdict::accepted;
}

bool RawHost::send(const abi::mailbox::Header& header, std::span<const std::byte> body) {
  std::vector<std::byte> message(sizeof header + body.size());
  std::memcpy(message.data(), &header, sizeof header);
  std::ranges::copy(body, message.begin() + sizeof header);
  return mailbox_.send(message);
}

void RawHost::on_message(std::span<const std::byte> message) {
  const auto body = message.subspan(sizeof(abi::mailbox::Header));
  received.push_back({abi::decode<abi::mailbox::Header>(message),
                      {reinterpret_cast<const char*>(body.data()), body.size()}});
}

class ServedHost::Function final : public pci::Function {
 public:
  explicit Function(ServedHost& card) : card_(card) {}

  pci::Mailbox& mailbox() override { return card_.mailboxes.card(); }
  void import(AddressRange range, bool /*is_writable*/) override {
    const std::lock_guard lock{card_.imports_mutex_};
    card_.imports_.push_back(range);
  }
  memory::CopyEngine& copy_engine() override { return card_.memory; }
  void set_waker(std::function<void()> waker) override { card_.waker_ = std::move(waker); }

 private:
  ServedHost& card_;
};

ServedHost::ServedHost(Threads threads) {
  engine::Engine& engine = runtime_.engine();
  engine.cores().front()->random = Random{1};  // so that an input repeats
  engine.control().context().random = Random{2};
  const std::array<net::DriverQueue*, 1> port{this};
  engine::Device& parent = engine.add_device(
      {.name = "card", .link_state = net::LinkState::emulated(wire::IpAddress::v4(0x0a000001))},
      *this, port);
  tenant_ = &engine.add_tenant(
      {.name = tenant_name,
       .link_state = net::LinkState::emulated(tenant_address()),
       .tenancy = engine::Tenancy{.addresses = {tenant_address()}, .max_ring_bytes = 16 << 20}},
      *this, parent);
  board_.emplace(engine);
  runtime_.loop(0).set_publisher([this] { board_->publish(0); });
  server_.emplace(runtime_, control::Server::Setup{.run_directory = directory_.path(),
                                                   .lifetime = control::Lifetime::until_stopped,
                                                   .founder = {},
                                                   .stop = os::create_alarm(),
                                                   .open_address_space = host::open_address_space,
                                                   .board = &*board_});
  server_->add_listener(*tenant_, os::listen_in(tenants_directory(), abi::socket_name));
  if (threads == Threads::one) {
    courier_.emplace(*server_, *tenant_, 0, std::make_unique<Function>(*this));
  } else {
    cores_.emplace(runtime_, runtime::Idle::sleep, [](wire::CoreIndex /*any*/) {});
    relay_.emplace(*server_, *tenant_, 0, std::make_unique<Function>(*this));
  }
}

void ServedHost::turn() {
  if (!courier_) return server_->serve(200us);
  courier_->serve(Duration{});
  server_->serve(Duration{});
  runtime_.loop(0).run_once();
  runtime_.loop(0).publish();
}

bool ServedHost::has_imported(AddressRange range) const {
  const std::lock_guard lock{imports_mutex_};
  return std::ranges::any_of(imports_, [&](AddressRange each) {
    return each.start <= range.start && range.end <= each.end;
  });
}

bool ServedHost::is_empty() const {
  bool is_empty = server_->clients().empty() && server_->cm_channel_count() == 0 &&
                  tenant_->manager().identifier_count() == 0 && tenant_->groups().size() == 0;
  tenant_->quotas().for_each(
      [&](const char* /*name*/, const Quota& quota) { is_empty &= quota.used() == 0; });
  return is_empty;
}

std::optional<wire::LocalAddress> ServedHost::source_for(const wire::IpAddress& peer,
                                                         std::uint32_t /*scope*/) {
  return peer.is_v4() ? std::optional{wire::LocalAddress{tenant_address()}} : std::nullopt;
}

std::optional<net::NextHop> ServedHost::find_next_hop(const wire::AddressPair& ends) {
  return net::NextHop{wire::emulated_mac(ends.peer),
                      ends.peer == tenant_address() ? tenant_ : nullptr};
}

}  // namespace spindrift::fuzz
