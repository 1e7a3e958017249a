#include "wire/run_builder.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>

namespace spindrift::wire {
namespace {

/// Less room than this at the end of a packet is not worth cutting a message for. It is more than
/// the headers of any record.
constexpr std::size_t min_room_to_cut = 64;
constexpr std::uint32_t min_summed = 256;

constexpr std::size_t padded(std::size_t size) { return (size + 3) / 4 * 4; }

}  // namespace

void RunBuilder::open(PacketPool& pool, const Shape& shape) {
  assert(count() == 0 && buffer_count_ == 0);
  assert(shape.max_packets <= max_run_packets);
  pool_ = &pool;
  shape_ = shape;
}

std::int64_t RunBuilder::reserve(std::size_t wanted) {
  const std::size_t framing = record_header_size + xrceth_size;
  const std::size_t here = left() >= min_room_to_cut ? left() - framing : 0;
  // An atomic's operands are longer than a message's headers, but fit wherever a message is cut.
  if (here > 0 && wanted + max_overhead <= here) return static_cast<std::int64_t>(wanted);

  std::size_t packets = shape_.max_packets;
  if (shape_.is_contiguous) {
    if (buffer_count_ == 0) {
      buffers_[0] = pool_->allocate_run();
      if (!buffers_[0]) return -1;
      buffer_count_ = 1;
    }
  } else {
    for (std::size_t room = here + (buffer_count_ - count()) * shape_.payload_room();
         buffer_count_ < packets && room < wanted + max_overhead &&
         (buffers_[buffer_count_] = pool_->allocate());
         room += shape_.payload_room()) {
      ++buffer_count_;
    }
    packets = buffer_count_;
  }
  const std::size_t room = here + (packets - count()) * shape_.payload_room();
  return static_cast<std::int64_t>(std::min(room, wanted + max_overhead)) -
         static_cast<std::int64_t>(max_overhead);
}

void RunBuilder::begin_packet() {
  assert(count() < (shape_.is_contiguous ? shape_.max_packets : buffer_count_));
  if (const std::size_t spare = left(); spare > 0) std::memset(body_ + end_.used, 0, spare);
  body_ = shape_.is_contiguous ? buffers_[0].data() + count() * shape_.stride
                               : buffers_[count()].data();
  sums_[count()].size = sum_ends_[count()] = 0;
  end_ = {static_cast<std::uint16_t>(count() + 1), channel_headers_size};
}

Piece RunBuilder::add_record(const Headers& headers, Record& record, std::uint32_t size) {
  const OpcodeInfo& info = record.info();
  const bool is_first = end_.used == channel_headers_size;
  std::uint8_t* start = body_ + end_.used;
  std::uint8_t* extended = start + (is_first ? first_record_header_size : record_header_size);
  Piece piece{extended + info.extended_size, size, nullptr};
  record.payload = {piece.data, size};
  if (is_first) {
    write_first_record_header(body_, headers.bth.destination, record);
  } else {
    write_record_header(start, record);
  }
  if (info.extended_size > 0) write_extended_headers(headers, info, extended);
  if (size % 4 != 0) Writer{piece.data + size / 4 * std::size_t{4}}.u32(0);
  end_.used = static_cast<std::uint16_t>(piece.data + padded(size) - body_);
  assert(end_.used + icrc_size <= shape_.stride);

  if (const std::size_t index = count() - 1;
      size >= min_summed && shape_.wants_sums && sum_ends_[index] == 0) {
    sum_ends_[index] = static_cast<std::uint16_t>(piece.data + size - body_);
    piece.sum = shape_.is_contiguous ? &sums_[index] : &buffers_[index].buffer().payload_sum;
  }
  return piece;
}

std::span<const Piece> RunBuilder::add(const Headers& headers, std::uint32_t size, unsigned mtu_log,
                                       Pieces& pieces) {
  const Bth& bth = headers.bth;
  const OpcodeInfo& whole = describe(bth.opcode);
  if (left() < min_room_to_cut && record_header_size + whole.extended_size + padded(size) > left())
    begin_packet();
  const auto room = [this](std::uint8_t opcode) {
    const bool is_first = end_.used == channel_headers_size;
    return left() - (is_first ? first_record_header_size : record_header_size) -
           describe(opcode).extended_size;
  };
  const auto opcode_at = [&](Position position) {
    return opcode_for(whole.operation, position, whole.immediate_kind, service_of(bth.opcode));
  };

  Record record{.opcode = bth.opcode, .psn = bth.psn};
  std::size_t count = 0;
  std::uint32_t done = 0;
  if (size > room(bth.opcode)) {
    const std::uint8_t middle = opcode_at({false, false});
    const std::uint8_t last = opcode_at({false, whole.position.last});
    record.opcode = opcode_at({whole.position.first, false});
    do {
      // Where only the last record's headers do not fit, a few bytes are left to go with them.
      const auto part =
          static_cast<std::uint32_t>(std::min<std::size_t>(room(record.opcode), size - done - 1));
      pieces[count++] = add_record(headers, record, part);
      done += part;
      begin_packet();
      record = {.opcode = middle,
                .is_continuation = true,
                .offset = static_cast<std::uint16_t>(done % (1U << mtu_log)),
                .psn = bth.psn + (done >> mtu_log)};
    } while (size - done > room(last));
    record.opcode = last;
  }
  record.solicited = bth.solicited;
  record.ack_request = bth.ack_request;
  pieces[count++] = add_record(headers, record, size - done);
  return std::span{pieces}.first(count);
}

void RunBuilder::truncate(Mark mark) {
  if (std::pair{mark.packets, mark.used} < std::pair{end_.packets, end_.used}) end_ = mark;
}

void RunBuilder::drop_stale_sum(std::size_t index, CopySum& sum) const {
  if (sum_ends_[index] != size_of(index)) sum.size = 0;
}

Packet RunBuilder::take(std::size_t index) {
  assert(!shape_.is_contiguous && index < count());
  Packet packet = std::move(buffers_[index]);
  packet.append(size_of(index));
  drop_stale_sum(index, packet.buffer().payload_sum);
  return packet;
}

Packet RunBuilder::take_all() {
  assert(shape_.is_contiguous && count() > 0);
  Packet run = std::move(buffers_[0]);
  run.append((count() - 1) * shape_.stride + end_.used);
  for (std::size_t index = 0; index < count(); ++index) drop_stale_sum(index, sums_[index]);
  // It may be kept for long, and a short run would keep a large buffer from others.
  if (run.size() + icrc_size <= buffer_room) {
    if (Packet small = pool_->copy_of(run.bytes())) run = std::move(small);
  }
  if (count() > 1) {
    run.set_stride(shape_.stride);
  } else {
    run.buffer().payload_sum = sums_[0];
  }
  return run;
}

void RunBuilder::clear() {
  for (Packet& buffer : std::span{buffers_}.first(buffer_count_)) buffer = {};
  buffer_count_ = 0;
  end_ = {};
}

}  // namespace spindrift::wire
