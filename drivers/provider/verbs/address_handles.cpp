// An address handle is only a route that each datagram takes a copy of.
#include <algorithm>

#include "client/queues.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/domains.hpp"
#include "provider/verbs/operations.hpp"

namespace spindrift::verbs {
namespace {

class AddressHandle : public Object<client::AddressHandle, AddressHandle, ibv_ah> {
 public:
  AddressHandle(ibv_pd* pd, const ibv_global_route& to)
      : Object(pd->context),
        domain_(Domain::within(pd->context, pd).hold()),
        count_(context_.address_handles().hold()) {
    exposed().route = {std::to_array(to.dgid.raw), to.flow_label, to.traffic_class, to.hop_limit,
                       to.sgid_index};
  }

  void close() {}

 private:
  Dependents::Hold domain_;
  Dependents::Hold count_;
};

bool is_ipv4(std::span<const std::uint8_t> gid) {
  constexpr std::array<std::uint8_t, 12> prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::ranges::equal(gid.first(prefix.size()), prefix);
}

/// The GID table is in the sysfs tree, where libibverbs reads it.
bool has_source_for(ibv_context* context, const ibv_global_route& route) {
  ibv_gid source{};
  return ibv_query_gid(context, 1, route.sgid_index, &source) == 0 &&
         (source.global.interface_id | source.global.subnet_prefix) != 0 &&
         is_ipv4(source.raw) == is_ipv4(route.dgid.raw);
}

}  // namespace

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* wanted) {
  return pointer_from([&] {
    const Context& context = context_of(pd->context);
    require(
        wanted->is_global != 0 && wanted->port_num == 1 && has_source_for(pd->context, wanted->grh),
        EINVAL);
    require(context.address_handles().count() < long{limits::max_ah}, ENOMEM);
    return &AddressHandle::create(pd, wanted->grh)->fields;
  });
}

int destroy_ah(ibv_ah* ah) { return AddressHandle::destroy(ah); }

}  // namespace spindrift::verbs
