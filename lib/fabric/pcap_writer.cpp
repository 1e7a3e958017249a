#include "fabric/pcap_writer.hpp"

#include <cstdint>

namespace spindrift::fabric {
namespace {

constexpr std::size_t flush_size = 1 << 18;

/// In the writer's own byte order, which a reader tells from the magic number.
struct FileHeader {
  std::uint32_t magic = 0xa1b2c3d4;
  std::uint16_t major_version = 2;
  std::uint16_t minor_version = 4;
  std::uint32_t time_zone = 0;
  std::uint32_t accuracy = 0;
  std::uint32_t max_frame = 65535;
  std::uint32_t link_type = 1;  // Ethernet
};

struct RecordHeader {
  std::uint32_t seconds;
  std::uint32_t microseconds;
  std::uint32_t captured_size;
  std::uint32_t size;
};

void append(std::string& to, const void* bytes, std::size_t size) {
  to.append(static_cast<const char*>(bytes), size);
}

}  // namespace

PcapWriter::PcapWriter(os::Descriptor file, Start start) : file_(std::move(file)) {
  pending_.reserve(flush_size + sizeof(RecordHeader) +
                   FileHeader{}.max_frame);  // so that write() needs no memory
  if (start == Start::at_end) return;
  const FileHeader header;
  append(pending_, &header, sizeof header);
  write_out();
}

void PcapWriter::write(wire::ByteView frame, std::chrono::system_clock::time_point when,
                       std::size_t cut) {
  const auto time = std::chrono::floor<std::chrono::microseconds>(when.time_since_epoch()).count();
  const auto size = static_cast<std::uint32_t>(frame.size());
  const RecordHeader header{static_cast<std::uint32_t>(time / 1'000'000),
                            static_cast<std::uint32_t>(time % 1'000'000), size,
                            static_cast<std::uint32_t>(size + cut)};
  append(pending_, &header, sizeof header);
  append(pending_, frame.data(), frame.size());
  if (pending_.size() >= flush_size) write_out();
}

void PcapWriter::write_out() {
  try {
    if (!failure_) os::write_all(file_.get(), pending_);
  } catch (const std::system_error& error) {
    failure_ = error.code();
  } catch (const std::bad_alloc&) {
    failure_ = std::make_error_code(std::errc::not_enough_memory);
  }
  pending_.clear();
}

std::error_code PcapWriter::flush() {
  write_out();
  return failure_;
}

}  // namespace spindrift::fabric
