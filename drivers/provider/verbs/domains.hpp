#pragma once

#include "abi/requests.hpp"
#include "base/mistake.hpp"
#include "provider/verbs/objects.hpp"

namespace spindrift::verbs {

struct ThreadDomain : Object<ibv_td, ThreadDomain> {
  static constexpr const char* noun = "thread domain";

  explicit ThreadDomain(ibv_context* context) : Object(context) { exposed().context = context; }

  void close() const {
    if (dependents.count() > 0)
      fail_because(EBUSY, "the thread domain is still in use; deallocate its parent domains first");
  }

  Dependents dependents;
};

/// A protection domain, or a parent domain, which to the engine is the one inside it.
class Domain : public Object<ibv_pd, Domain> {
 public:
  static constexpr const char* noun = "protection domain";

  explicit Domain(ibv_context* context);
  Domain(Domain& inner, const ThreadDomain* thread);

  Dependents::Hold hold() const { return dependents_.hold(); }
  bool is_parent() const { return inner_ != nullptr; }
  bool is_single_threaded() const { return thread_ != nullptr; }
  void close();
  /// librdmacm gives all ids one domain, so a forked child needs its own in that one's place.
  std::unique_ptr<Domain> make_stand_in();

 private:
  Dependents dependents_;
  Dependents::Hold inner_;
  Dependents::Hold thread_;
};

struct Xrcd : Object<ibv_xrcd, Xrcd> {
  static constexpr const char* noun = "XRC domain";

  Xrcd(ibv_context* context, const ibv_xrcd_init_attr& wanted);
  void close();
  /// As for a protection domain. One that has a file is shared by opening that again.
  std::unique_ptr<Xrcd> make_stand_in();

  abi::Handle handle;
  bool has_file;
};

}  // namespace spindrift::verbs
