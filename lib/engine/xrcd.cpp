#include "engine/xrcd.hpp"

#include "base/mistake.hpp"

namespace spindrift::engine {

wire::Srqn Xrcd::add(Srq& queue, Random& random) {
  constexpr std::uint32_t count = 0xffffff;
  require(queues_.size() < count / 2, ENOMEM);
  for (;;) {
    const wire::Srqn number{1 + static_cast<std::uint32_t>(random.secret() % count)};
    if (queues_.try_emplace(number, &queue).second) return number;
  }
}

Srq* Xrcd::find(wire::Srqn number) const {
  const auto found = queues_.find(number);
  return found == queues_.end() ? nullptr : found->second;
}

std::shared_ptr<Xrcd> Xrcds::open(const abi::OpenXrcd& request, std::optional<XrcdFile> file) {
  if (!file) {
    if (request.may_create == 0)
      fail_because(EINVAL, "fd is -1, which asks for a new domain; put O_CREAT in oflags");
    return std::make_shared<Xrcd>(sockets_);
  }
  std::erase_if(named_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto known = named_.find(file->id); known != named_.end()) {
    require(request.must_create == 0, EEXIST);
    return known->second.lock();
  }
  require(request.may_create != 0, ENOENT);
  auto created = std::make_shared<Xrcd>(sockets_, std::move(file->descriptor));
  named_[file->id] = created;
  return created;
}

}  // namespace spindrift::engine
