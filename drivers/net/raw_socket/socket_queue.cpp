#include "net/raw_socket/socket_queue.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

namespace spindrift::dpdk {
namespace {

/// The driver has told the kernel to skip a frame whose length is impossible.
void spoil(tpacket2_hdr& slot) { slot.tp_len = PacketRing::frame_size; }

}  // namespace

SocketQueue::Outcome SocketQueue::ask_kernel() const {
  const ssize_t sent = ::send(socket_, nullptr, 0, MSG_DONTWAIT);
  if (sent < 0 && errno == ENOBUFS) return Outcome::dropped;
  return sent > 0 || (sent < 0 && errno == EAGAIN) ? Outcome::unfinished : Outcome::done;
}

bool SocketQueue::flush() { return ask_kernel() == Outcome::done; }

PacketQueue::PacketQueue(Ethdev& port, std::uint16_t number, int socket, PacketRing ring)
    : SocketQueue(port, number, socket),
      ring_(ring),
      rings_(os::Mapping::of_socket(socket, 2 * ring.size())) {}

std::size_t PacketQueue::transmit(std::span<const wire::Packet> frames) {
  // At a slot that is not free the driver would wait for the link, for as long as that is paused.
  const std::size_t room = free_slots(frames.size());
  // The driver ends with a call like ask_kernel(), and says nothing of its outcome.
  errno = 0;
  const std::size_t taken = EthdevQueue::transmit(frames.first(room));
  next_slot_ = (next_slot_ + taken) % ring_.frames;
  if (errno == ENOBUFS || room == 0) flush();
  return taken;
}

bool PacketQueue::flush() {
  for (std::size_t tries = 0; tries < ring_.frames; ++tries) {
    const Outcome outcome = ask_kernel();
    if (outcome != Outcome::dropped) return outcome == Outcome::done;
    give_up_oldest();
  }
  return false;
}

tpacket2_hdr& PacketQueue::slot(std::size_t index) const {
  const std::size_t offset = ring_.size() + index % ring_.frames * PacketRing::frame_size;
  return *reinterpret_cast<tpacket2_hdr*>(&rings_.bytes()[offset]);
}

std::size_t PacketQueue::free_slots(std::size_t wanted) const {
  constexpr std::uint32_t busy =
      TP_STATUS_SEND_REQUEST | TP_STATUS_SENDING | TP_STATUS_WRONG_FORMAT;
  std::size_t count = 0;
  while (count < std::min(wanted, ring_.frames) &&
         (std::atomic_ref{slot(next_slot_ + count).tp_status}.load() & busy) == 0)
    ++count;
  return count;
}

bool PacketQueue::is_waiting(std::size_t index) const {
  return std::atomic_ref{slot(index).tp_status}.load() == TP_STATUS_SEND_REQUEST;
}

void PacketQueue::give_up_oldest() {
  for (std::size_t before = last_given_up_; before < last_given_up_ + ring_.frames; ++before) {
    if (is_waiting(before) || !is_waiting(before + 1)) continue;
    last_given_up_ = (before + 1) % ring_.frames;
    return spoil(slot(last_given_up_));
  }
  // In a ring that is full, nothing shows which is the oldest.
  for (std::size_t index = 0; index < ring_.frames && is_waiting(index); ++index)
    spoil(slot(index));
}

}  // namespace spindrift::dpdk
