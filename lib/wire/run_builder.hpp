// The builder lays one flow's messages out as a run: packets of one size, apart from the last. A
// long message is cut over several packets, and short ones share a packet. The payloads are copied
// in later, and the channel headers are written last.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "wire/icrc.hpp"
#include "wire/record.hpp"
#include "wire/stretch.hpp"

namespace spindrift::wire {

class RunBuilder : NonMovable {
 public:
  struct Shape {
    /// A full packet has this size from its BTH through its ICRC, which is a multiple of 4.
    std::size_t stride = 0;
    std::size_t max_packets = 0;
    /// A run lies in one buffer for a port that takes runs, and otherwise in one for each packet.
    bool is_contiguous = false;
    bool wants_sums = true;  // A packet that is to be sealed has no ICRC.

    /// Returns the payload that a full packet holds in the middle of an XRC message, and so in any.
    std::size_t payload_room() const {
      return stride - channel_headers_size - first_record_header_size - xrceth_size - icrc_size;
    }
    /// Returns how many packets any message's next `size` bytes are sure to fit in.
    std::size_t packets_for(std::size_t size) const {
      return (size + max_overhead + payload_room() - 1) / payload_room();
    }
  };
  /// A mark is a place between two records.
  struct Mark {
    std::uint16_t packets = 0;
    std::uint16_t used = 0;  // So many bytes of the last packet are used.
  };
  using Pieces = std::array<Piece, max_run_packets>;

  /// The builder must be empty.
  void open(PacketPool& pool, const Shape& shape);
  /// Gets buffers for up to `wanted` bytes of one more message, and returns how many are sure to
  /// fit. Less than zero means that not even its headers do.
  std::int64_t reserve(std::size_t wanted);
  /// Adds a stretch that begins with a PSN, and returns where its reserved `size` bytes go.
  std::span<const Piece> add(const Headers& headers, std::uint32_t size, unsigned mtu_log,
                             Pieces& pieces);
  Mark mark() const { return end_; }
  /// Gives up the records from the mark on, unless it ends earlier already.
  void truncate(Mark mark);

  const Shape& shape() const { return shape_; }
  std::size_t count() const { return end_.packets; }
  /// Returns a packet's size from the BTH through the pad.
  std::size_t size_of(std::size_t index) const {
    return index + 1 < count() ? shape_.stride - icrc_size : end_.used;
  }
  // These two are for when the payloads are there. What they give lacks its last ICRC.
  /// Takes one packet of a run that is not contiguous.
  Packet take(std::size_t index);
  /// Takes the whole of a contiguous run. It has a stride if it has several packets.
  Packet take_all();
  std::span<const CopySum> sums() const { return std::span{sums_}.first(count()); }
  void clear();

 private:
  /// This covers a RETH and an immediate, and what is left over where those do not fit.
  static constexpr std::size_t max_overhead = max_payload_headers + 4;

  std::size_t left() const { return count() > 0 ? shape_.stride - icrc_size - end_.used : 0; }
  void begin_packet();
  Piece add_record(const Headers& headers, Record& record, std::uint32_t size);
  void drop_stale_sum(std::size_t index, CopySum& sum) const;

  PacketPool* pool_ = nullptr;
  Shape shape_;
  Mark end_;
  std::uint8_t* body_ = nullptr;  // It points to the last packet.
  std::size_t buffer_count_ = 0;
  std::array<Packet, max_run_packets> buffers_;
  std::array<CopySum, max_run_packets> sums_{};  // Only a contiguous run uses them.
  /// A sum counts only if its packet ends there.
  std::array<std::uint16_t, max_run_packets> sum_ends_{};
};

}  // namespace spindrift::wire
