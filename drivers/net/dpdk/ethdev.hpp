#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "net/dpdk/mbuf_pool.hpp"
#include "wire/frame.hpp"

namespace spindrift::dpdk {

/// A DPDK port. The destructor stops and closes it.
class Ethdev : NonMovable {
 public:
  static constexpr std::uint16_t usual_descriptors = 1024;

  struct Setup {
    std::uint16_t queues = 1;  // each way
    std::uint16_t descriptors = usual_descriptors;
    std::optional<std::uint16_t> mtu{};  // Without it, the interface's MTU is left alone.
    bool is_promiscuous = false;
    /// So many of the last queues receive into a pool of their own, each of this shape.
    std::uint16_t queues_apart = 0;
    MbufPool::Shape pool_apart{};
  };

  /// Returns the port of a device that DPDK has been given. Throws if its driver did not take it.
  static std::uint16_t find(const std::string& device);
  /// Leaves out a port that another drives, as NetVSC does its virtual function.
  static std::vector<std::uint16_t> all();
  /// Makes a virtual device, and returns its port.
  static std::uint16_t create(const std::string& driver, const std::string& arguments);

  /// What a port's driver says of it.
  struct Offer {
    std::string driver;
    std::uint16_t queues;  // each way
    std::uint16_t mtu;     // Some ports carry more than they say.
    std::optional<int> numa_node;
    bool is_virtual;
    MbufPool::Layout layout;  // This layout of the pool suits the driver.

    /// Returns how many queues the port can give to so many cores.
    std::uint16_t queues_for(std::uint16_t cores) const;
  };
  static Offer offer_of(std::uint16_t id);

  /// Uses RSS and the IPv4 checksum offload where they are offered. The pool must outlive it.
  Ethdev(std::uint16_t id, MbufPool& pool, const Setup& setup);

  void start() const;
  wire::MacAddress mac() const;
  bool has_carrier() const;
  std::optional<BitRate> rate() const;
  std::vector<std::string> names_of_statistics() const;
  std::vector<std::uint64_t> statistics() const;

  std::uint16_t id() const { return handle_.id; }
  MbufPool& pool() const { return pool_; }
  std::uint16_t queues() const { return queues_; }
  wire::Checksum checksum() const { return checksum_; }
  bool has_rss() const { return has_rss_; }
  bool is_memif() const { return handle_.is_memif; }

 private:
  /// Closes the port even if it never started.
  struct Handle : NonMovable {
    explicit Handle(std::uint16_t port);
    ~Handle();

    std::uint16_t id;
    bool is_memif;
  };

  void set_mtu(std::uint16_t mtu) const;

  std::deque<MbufPool> pools_apart_;
  Handle handle_;
  MbufPool& pool_;
  std::uint16_t queues_;
  wire::Checksum checksum_ = wire::Checksum::computed;
  bool has_rss_ = false;
};

}  // namespace spindrift::dpdk
