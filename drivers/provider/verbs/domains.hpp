#pragma once

#include "abi/requests.hpp"
#include "provider/verbs/objects.hpp"

namespace spindrift::verbs {

struct ThreadDomain : Object<ibv_td, ThreadDomain> {
  explicit ThreadDomain(ibv_context* context) : Object(context) { exposed().context = context; }

  void close() const { require(dependents.count() == 0, EBUSY); }

  Dependents dependents;
};

/// A protection domain, or a parent domain, which to the engine is the one inside it.
class Domain : public Object<ibv_pd, Domain> {
 public:
  explicit Domain(ibv_context* context);
  Domain(Domain& inner, const ThreadDomain* thread);

  Dependents::Hold hold() const { return dependents_.hold(); }
  bool is_parent() const { return inner_ != nullptr; }
  bool is_single_threaded() const { return thread_ != nullptr; }
  void close();

 private:
  Dependents dependents_;
  Dependents::Hold inner_;
  Dependents::Hold thread_;
};

struct Xrcd : Object<ibv_xrcd, Xrcd> {
  Xrcd(ibv_context* context, const ibv_xrcd_init_attr& wanted);
  void close();

  abi::Handle handle;
};

}  // namespace spindrift::verbs
