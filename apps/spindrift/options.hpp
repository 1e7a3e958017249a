// The lab's options, and how their values are read.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "congestion/controller.hpp"
#include "fabric/fabric.hpp"

namespace spindrift::app {

/// A mistake on the command line. Its text is the whole message.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct LabOptions {
  std::uint32_t hosts = 2;
  fabric::Conditions conditions{};
  std::optional<std::uint64_t> seed{};
  ibv_mtu mtu = IBV_MTU_4096;
  bool spray = true;
  congestion::Factory create_controller = congestion::algorithms().front().create;
  std::string pcap_file{};
  std::string stats_file{};
};

struct LabOption {
  std::string name;
  std::string placeholder;
  std::string meaning;
  std::string accepted;
  /// Returns false if the value is not among those accepted.
  std::function<bool(LabOptions&, const std::string&)> read;

  /// Throws UsageError for a bad value.
  void apply(LabOptions& options, const std::string& value) const;
};

const std::vector<LabOption>& lab_options();
/// Throws UsageError if options contradict each other.
void check_together(const LabOptions& options);

}  // namespace spindrift::app
