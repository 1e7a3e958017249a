#include "net/raw_socket/socket_queue.hpp"

#include <sys/socket.h>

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

PacketQueue::PacketQueue(Ethdev& port, std::uint16_t first, std::uint16_t step, int socket,
                         PacketRing ring)
    : SocketQueue(port, first, step, socket),
      ring_(ring),
      rings_(os::Mapping::of_socket(socket, 2 * ring.size())) {}

std::size_t PacketQueue::transmit(std::span<const wire::Packet> frames) {
  // The driver ends with a call like ask_kernel(), and says nothing of its outcome.
  errno = 0;
  const std::size_t taken = EthdevQueue::transmit(frames);
  if (errno == ENOBUFS) flush();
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
