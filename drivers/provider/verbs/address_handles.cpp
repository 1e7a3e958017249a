// An address handle is only a route that each datagram takes a copy of.
#include <array>

#include "abi/route_check.hpp"
#include "client/queues.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/domains.hpp"
#include "provider/verbs/operations.hpp"

namespace spindrift::verbs {
namespace {

class AddressHandle : public Object<client::AddressHandle, AddressHandle, ibv_ah> {
 public:
  static constexpr const char* noun = "address handle";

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

/// The GID table is in the sysfs tree, where libibverbs reads it.
abi::Gid gid_of(ibv_context* context, int index) {
  ibv_gid gid{};
  return ibv_query_gid(context, 1, index, &gid) == 0 ? std::to_array(gid.raw) : abi::Gid{};
}

}  // namespace

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* wanted) {
  return pointer_from("ibv_create_ah", [&] {
    const Context& context = own_context_of(pd->context);
    abi::check_route(*wanted, [&](int index) { return gid_of(pd->context, index); });
    require(context.address_handles().count() < long{limits::max_ah}, ENOMEM);
    return &AddressHandle::create(pd, wanted->grh)->fields;
  });
}

int destroy_ah(ibv_ah* ah) { return AddressHandle::destroy("ibv_destroy_ah", ah); }

}  // namespace spindrift::verbs
