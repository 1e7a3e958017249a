// Requests about protection domains, regions and windows.
#include "engine/session.hpp"

namespace spindrift::engine {
memory::Region Session::region_of(const queue::RegisterRegion& request) {
  const bool is_zero_based = (request.access & IBV_ACCESS_ZERO_BASED) != 0;
  memory::Region region{transport::DomainId{request.domain}, request.address,
                        is_zero_based ? 0 : request.iova, request.length, request.access};
  if ((request.access & IBV_ACCESS_ON_DEMAND) != 0) memory_.expect_faults();
  if (request.has_page_map == 0) return region;
  const AddressRange range{request.address, request.address + request.length};
  require(!range.empty(), EINVAL);
  region.pages.emplace(locate(request.page_map, queue::PageMap::bytes_for(range)), range);
  memory_.set_gate(
      *reinterpret_cast<queue::CopyGate*>(locate(request.gate, sizeof(queue::CopyGate))));
  return region;
}

queue::Created Session::handle(const queue::CreateDomain& /*request*/) {
  has_made_a_domain_ = true;
  return {domains_.create()};
}

queue::Done Session::handle(const queue::DestroyDomain& request) {
  require(!domains_.at(request.handle).is_in_use(), EBUSY);
  domains_.destroy(request.handle);
  return {};
}

queue::Created Session::handle(const queue::RegisterRegion& request) {
  Shared& owner = domains_.at(request.domain);
  const std::uint32_t key = region_quota_.pay_for(
      1, [&] { return memory_.keys().add_region(region_of(request), random()); });
  owner.acquire();
  return {key};
}

queue::Done Session::handle(const queue::ReregisterRegion& request) {
  Shared& owner = domains_.at(request.region.domain);
  quiesce();
  domain(memory_.keys().replace_region(request.key, region_of(request.region)).domain).release();
  owner.acquire();
  return {};
}

queue::LocateRange::Reply Session::handle(const queue::LocateRange& request) const {
  const memory::Region& region = memory_.keys().region(request.range.lkey);
  require((region.access & IBV_ACCESS_ON_DEMAND) != 0, EINVAL);
  require(region.domain == transport::DomainId{request.domain} &&
              (region.access & request.access) == request.access,
          EPERM);
  const auto address = region.locate(request.range.addr, request.range.length);
  if (!address) fail(EFAULT, "outside the region");
  return {*address};
}

queue::Done Session::handle(const queue::DeregisterRegion& request) {
  quiesce();
  domain(memory_.keys().remove_region(request.handle).domain).release();
  region_quota_.give_back(1);
  return {};
}

queue::Created Session::handle(const queue::CreateWindow& request) {
  Shared& owner = domains_.at(request.domain);
  require(request.type == IBV_MW_TYPE_1 || request.type == IBV_MW_TYPE_2, EINVAL);
  const std::uint32_t key = region_quota_.pay_for(1, [&] {
    return memory_.keys().add_window(transport::DomainId{request.domain},
                                     static_cast<ibv_mw_type>(request.type), random());
  });
  owner.acquire();
  return {key};
}

queue::Done Session::handle(const queue::DestroyWindow& request) {
  quiesce();
  domain(memory_.keys().remove_window(request.handle)).release();
  region_quota_.give_back(1);
  return {};
}

}  // namespace spindrift::engine
