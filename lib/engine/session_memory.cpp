// Requests about protection domains, regions and windows. The cores read the keys without a lock,
// so a registration sends them no message, and the end of one waits for a grace period.
#include "base/mistake.hpp"
#include "engine/session.hpp"

namespace spindrift::engine {
memory::Region Session::region_of(const abi::RegisterRegion& request) {
  const bool is_zero_based = (request.access & IBV_ACCESS_ZERO_BASED) != 0;
  memory::Region region{transport::PdId{request.pd}, request.address,
                        is_zero_based ? 0 : request.iova, request.length, request.access};
  const bool is_on_demand = (request.access & IBV_ACCESS_ON_DEMAND) != 0;
  require(!on_host_ || (!is_on_demand && request.has_page_map == 0), EOPNOTSUPP);
  if (is_on_demand) memory_.expect_faults();
  if (request.has_page_map == 0) return region;
  const AddressRange range{request.address, request.address + request.length};
  require(!range.empty(), EINVAL);
  region.pages.emplace(locate(request.page_map, abi::PageMap::bytes_for(range)), range);
  memory_.set_gate(*reinterpret_cast<abi::CopyGate*>(locate(request.gate, sizeof(abi::CopyGate))));
  return region;
}

abi::Created Session::handle(const abi::AllocPd& /*request*/) {
  has_made_a_pd_ = true;
  return {pds_.create()};
}

abi::Done Session::handle(const abi::DeallocPd& request) {
  require_unused(pds_.at(request.handle), "protection domain", "queue pairs, queues and keys");
  pds_.destroy(request.handle);
  return {};
}

abi::Created Session::handle(const abi::RegisterRegion& request) {
  UseCounted& owner = pds_.at(request.pd);
  const std::uint32_t key = region_quota_.pay_for(
      1, [&] { return memory_.keys().add_region(region_of(request), random()); });
  owner.acquire();
  return {key};
}

abi::Done Session::handle(const abi::ReregisterRegion& request) {
  UseCounted& owner = pds_.at(request.region.pd);
  pd(memory_.keys().replace_region(request.key, region_of(request.region)).pd).release();
  owner.acquire();
  return {};
}

abi::LocateRange::Reply Session::handle(const abi::LocateRange& request) const {
  const memory::Region& region = memory_.keys().region(request.range.lkey);
  require((region.access & IBV_ACCESS_ON_DEMAND) != 0, EINVAL);
  require(region.pd == transport::PdId{request.pd} &&
              (region.access & request.access) == request.access,
          EPERM);
  const auto address = region.locate(request.range.addr, request.range.length);
  if (!address) fail(EFAULT, "outside the region");
  return {*address};
}

abi::Done Session::handle(const abi::DeregisterRegion& request) {
  pd(memory_.keys().remove_region(request.handle).pd).release();
  region_quota_.give_back(1);
  return {};
}

abi::Created Session::handle(const abi::CreateWindow& request) {
  UseCounted& owner = pds_.at(request.pd);
  if (request.type != IBV_MW_TYPE_1 && request.type != IBV_MW_TYPE_2)
    fail_because(EINVAL, "the type is ", request.type, "; expected IBV_MW_TYPE_1 or IBV_MW_TYPE_2");
  const std::uint32_t key = region_quota_.pay_for(1, [&] {
    return memory_.keys().add_window(transport::PdId{request.pd},
                                     static_cast<ibv_mw_type>(request.type), random());
  });
  owner.acquire();
  return {key};
}

abi::Done Session::handle(const abi::DestroyWindow& request) {
  pd(memory_.keys().remove_window(request.handle)).release();
  region_quota_.give_back(1);
  return {};
}

}  // namespace spindrift::engine
