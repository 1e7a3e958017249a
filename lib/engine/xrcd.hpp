// XRC joins a queue pair that belongs to no application with the receive queues of several.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "abi/requests.hpp"
#include "base/handle_table.hpp"
#include "base/quota.hpp"
#include "base/random.hpp"
#include "os/descriptor.hpp"
#include "wire/segment.hpp"

namespace spindrift::engine {

class QueuePair;
class Srq;

/// A file that names a domain. It is kept open so that its inode is not given to another.
struct XrcdFile {
  os::FileId id;
  os::Descriptor descriptor;
};

class Xrcd : NonMovable {
 public:
  explicit Xrcd(Quota& sockets, os::Descriptor file = {})
      : claim_(sockets, file ? 1 : 0), file_(std::move(file)) {}

  wire::Srqn add(Srq& queue, Random& random);
  void remove(wire::Srqn number) { queues_.erase(number); }
  Srq* find(wire::Srqn number) const;

  std::unordered_map<wire::Qpn, QueuePair*> receivers;

 private:
  Quota::Claim claim_;
  os::Descriptor file_;
  std::unordered_map<wire::Srqn, Srq*> queues_;
};

/// An application's hold on a domain, which lasts until the last one is gone.
struct OpenXrcd : UseCounted {
  explicit OpenXrcd(std::shared_ptr<Xrcd> held) : xrcd(std::move(held)) {}

  std::shared_ptr<Xrcd> xrcd;
};

/// The XRC domains of one device.
class Xrcds {
 public:
  explicit Xrcds(Quota& sockets) : sockets_(sockets) {}

  std::shared_ptr<Xrcd> open(const abi::OpenXrcd& request, std::optional<XrcdFile> file);

 private:
  Quota& sockets_;
  std::map<os::FileId, std::weak_ptr<Xrcd>> named_;
};

}  // namespace spindrift::engine
