// Packet buffers look the same wherever they come from: DPDK mbufs in the engine, or the heap in
// the simulator. A packet is built from its payload outwards, and is read-only once it is shared.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/non_movable.hpp"
#include "wire/crc.hpp"

namespace spindrift::wire {

/// A new buffer has this much room before its data, for all headers, and this much from there on.
inline constexpr std::size_t buffer_headroom = 192;
inline constexpr std::size_t buffer_room = 4288;
/// A buffer for a whole run has this room, since a run is at most one UDP datagram.
inline constexpr std::size_t run_room = 65536;

class PacketPool;

struct Buffer {
  std::uint8_t* data = nullptr;
  std::uint32_t size = 0;
  std::uint32_t references = 0;  // It is not atomic, because a buffer stays on one core.
  PacketPool* pool = nullptr;
  std::uint32_t room = buffer_room;  // The buffer costs a budget this much.
  std::uint16_t stride = 0;
  /// It may leave as one segment among frames that have the same headers.
  bool may_join_a_run = false;
  CopySum payload_sum{};  // It covers the end of a packet that is being built.
#ifndef NDEBUG
  const std::uint8_t* origin = nullptr;  // `data` pointed here when the buffer left its pool.
#endif
};

/// A packet is a counted reference to a buffer, or to none.
class Packet {
 public:
  Packet() = default;
  explicit Packet(Buffer& buffer) : buffer_(&buffer) {
#ifndef NDEBUG
    if (buffer.references == 0) buffer.origin = buffer.data;
#endif
    ++buffer.references;
  }
  Packet(const Packet& other) : buffer_(other.buffer_) {
    if (buffer_ != nullptr) ++buffer_->references;
  }
  Packet(Packet&& other) noexcept : buffer_(std::exchange(other.buffer_, nullptr)) {}
  Packet& operator=(Packet other) noexcept {
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~Packet();

  explicit operator bool() const { return buffer_ != nullptr; }
  Buffer& buffer() const { return *buffer_; }
  std::size_t size() const { return buffer_->size; }
  ByteView bytes() const { return {buffer_->data, buffer_->size}; }
  std::uint8_t* data() { return buffer_->data; }

  /// A frame with a stride is a run: behind its one UDP header lie the payloads of several
  /// datagrams, each of this size apart from the last. A lone packet has a stride of 0.
  std::size_t stride() const { return buffer_->stride; }
  void set_stride(std::size_t stride) { buffer_->stride = static_cast<std::uint16_t>(stride); }

  std::uint8_t* prepend(std::size_t count) {
    assert(count <= headroom());
    buffer_->size += static_cast<std::uint32_t>(count);
    return buffer_->data -= count;
  }

  std::span<std::uint8_t> append(std::size_t count) {
    assert(count <= tailroom());
    const std::span<std::uint8_t> added{buffer_->data + buffer_->size, count};
    buffer_->size += static_cast<std::uint32_t>(count);
    return added;
  }

 private:
#ifndef NDEBUG
  std::size_t headroom() const {
    return static_cast<std::size_t>(buffer_->data - (buffer_->origin - buffer_headroom));
  }
  std::size_t tailroom() const;
#endif

  Buffer* buffer_ = nullptr;
};

class PacketPool : public Interface {
 public:
  /// Returns a packet of no bytes, or no packet when the pool has run out.
  virtual Packet allocate() = 0;
  /// Does the same with `run_room`. Only the pool of a port that takes runs has such buffers.
  virtual Packet allocate_run() { return {}; }
  /// Returns how often the pool has run out because it found no memory to grow by. Any thread may
  /// ask.
  virtual std::uint64_t allocation_failures() const { return 0; }

  /// Returns no packet if none of the pool's buffers is that large, which also bounds copy_of().
  Packet allocate_for(std::size_t size) {
    if (size <= room_) return allocate();
    return size <= run_room ? allocate_run() : Packet{};
  }

  Packet copy_of(ByteView bytes) {
    Packet copy = allocate_for(bytes.size());
    if (copy) Writer{copy.append(bytes.size()).data()}.bytes(bytes);
    return copy;
  }

  Packet copy_of(const Packet& original) {
    Packet copy = copy_of(original.bytes());
    if (copy) copy.set_stride(original.stride());
    return copy;
  }

 protected:
  /// A pool calls this if its buffers for single packets have more or less than `buffer_room`.
  void limit_room(std::size_t room) {
    capacity_ = room;
    room_ = std::min(room, buffer_room);
  }

 private:
  friend class Packet;

  virtual void recycle(Buffer& buffer) = 0;

  std::size_t room_ = buffer_room;
  std::size_t capacity_ = buffer_room;  // A port with jumbo frames may fill more than `room_`.
};

#ifndef NDEBUG
inline std::size_t Packet::tailroom() const {
  const std::size_t room = buffer_->room == run_room ? run_room : buffer_->pool->capacity_;
  return static_cast<std::size_t>(buffer_->origin + room - (buffer_->data + buffer_->size));
}
#endif

inline Packet::~Packet() {
  if (buffer_ != nullptr && --buffer_->references == 0) buffer_->pool->recycle(*buffer_);
}

}  // namespace spindrift::wire
