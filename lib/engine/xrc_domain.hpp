// XRC joins a queue pair that belongs to no application with the receive queues of several.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "base/handle_table.hpp"
#include "base/quota.hpp"
#include "base/random.hpp"
#include "os/descriptor.hpp"
#include "queue/requests.hpp"
#include "wire/segment.hpp"

namespace spindrift::engine {

class QueuePair;
class SharedQueue;

/// A file that names a domain. It is kept open so that its inode is not given to another.
struct DomainFile {
  os::FileId id;
  os::Descriptor descriptor;
};

class XrcDomain : Pinned {
 public:
  explicit XrcDomain(Quota& sockets, os::Descriptor file = {})
      : claim_(sockets, file ? 1 : 0), file_(std::move(file)) {}

  wire::Srqn add(SharedQueue& queue, Random& random);
  void remove(wire::Srqn number) { queues_.erase(number); }
  SharedQueue* find(wire::Srqn number) const;

  std::unordered_map<wire::Qpn, std::weak_ptr<QueuePair>> receivers;

 private:
  Quota::Claim claim_;
  os::Descriptor file_;
  std::unordered_map<wire::Srqn, SharedQueue*> queues_;
};

/// An application's hold on a domain, which lasts until the last one is gone.
struct OpenXrcDomain : Shared {
  explicit OpenXrcDomain(std::shared_ptr<XrcDomain> held) : domain(std::move(held)) {}

  std::shared_ptr<XrcDomain> domain;
};

/// Those of one device.
class XrcDomains {
 public:
  explicit XrcDomains(Quota& sockets) : sockets_(sockets) {}

  std::shared_ptr<XrcDomain> open(const queue::OpenXrcDomain& request,
                                  std::optional<DomainFile> file);

 private:
  Quota& sockets_;
  std::map<os::FileId, std::weak_ptr<XrcDomain>> named_;
};

}  // namespace spindrift::engine
