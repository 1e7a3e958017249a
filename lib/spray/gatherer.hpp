// The gatherer takes the records of packets whose turn has come, and gives RC stretches that are as
// long as possible, so that it checks a key and asks for a copy once for a whole run.
#pragma once

#include <array>

#include "wire/record.hpp"
#include "wire/stretch.hpp"

namespace spindrift::spray {

class Channel;
class Host;

class Gatherer : NonMovable {
 public:
  explicit Gatherer(Host& host) : host_(host) {}

  /// The packet carries RC or XRC, and lies in `frame`. Returns false if some of it is malformed.
  bool add(Channel& channel, const wire::ChannelPacket& packet, const wire::Packet& frame);
  /// Delivers what it has. Call it before the burst goes on, and before a channel restarts.
  void flush();

 private:
  bool is_continued_by(const Channel& channel, const wire::ChannelPacket& packet,
                       const wire::Record& record) const;
  void begin(const wire::ChannelPacket& packet, const wire::Record& record);
  void append(const wire::Record& record, const wire::Packet& frame);

  Host& host_;
  Channel* channel_ = nullptr;  // It is set while a stretch is open.
  wire::Qpn source_{};
  wire::ChannelSerial next_;
  wire::Stretch stretch_;
  std::size_t piece_count_ = 0;
  std::size_t buffer_count_ = 0;
  std::array<wire::Piece, wire::max_run_packets> pieces_{};
  std::array<wire::Packet, wire::max_run_packets> buffers_;
};

}  // namespace spindrift::spray
