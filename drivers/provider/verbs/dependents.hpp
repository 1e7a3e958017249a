#pragma once

#include <memory>

namespace spindrift::verbs {

/// Counts the objects that depend on one, from any thread.
class Dependents {
 public:
  using Hold = std::shared_ptr<const void>;

  Hold hold() const { return token_; }
  long count() const { return token_.use_count() - 1; }

 private:
  Hold token_ = std::make_shared<char>();
};

}  // namespace spindrift::verbs
