#include "node/lab.hpp"
#include "node/in_process/backend.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::node {
namespace {

class HostClaim final : public engine::Claim {
 public:
  /// The lab need not be ready until the first take().
  HostClaim(fabric::Trunk& trunk, std::uint32_t host, Lab* lab)
      : trunk_(trunk), host_{host}, lab_(lab) {}

  cm::Tenure tenure() const override {
    if (trunk_.holds(host_)) return cm::Tenure::ours;
    return trunk_.holder_of(host_) ? cm::Tenure::taken : cm::Tenure::free;
  }

  bool take() override {
    while (!trunk_.claim(host_)) {
      if (const auto holder = trunk_.holder_of(host_)) {
        os::log(fmt::format(
            "{} is held by {}; with --in-process each program needs a device of its own",
            lab_device_name(static_cast<std::uint32_t>(host_)), os::describe_process(*holder)));
        return false;
      }
    }
    if (!bell_) {
      bell_.emplace(lab_->runtime().poller(0), os::duplicate(trunk_.bell(host_).get()),
                    runtime::CoreRuntime::wake_tag, os::Poller::Trigger::edge);
    }
    return true;
  }

  void release() {
    bell_.reset();
    trunk_.release(host_);
  }

 private:
  fabric::Trunk& trunk_;
  fabric::HostId host_;
  Lab* lab_;
  std::optional<os::Poller::Watch> bell_;
};

std::unique_ptr<fabric::PcapWriter> join_capture(os::Descriptor file) {
  return file ? std::make_unique<fabric::PcapWriter>(std::move(file),
                                                     fabric::PcapWriter::Start::at_end)
              : nullptr;
}

class LabBackend final : public Backend {
 public:
  LabBackend(const InProcessDirectory& shared, InProcessDirectory::LabFiles files,
             const std::filesystem::path& scratch)
      : shared_(shared),
        options_(shared.options()),
        trunk_(std::move(files.trunk), shared.path(), options_.hosts),
        capture_(join_capture(std::move(files.capture))),
        lab_(options_, {scratch, capture_.get(), &trunk_, [this](std::uint32_t host) {
                          return &claims_.emplace_back(trunk_, host, &lab_);
                        }}) {}

  runtime::CoreRuntime& runtime() override { return lab_.runtime(); }
  std::vector<net::PortPoller*> pollers() override { return {&lab_.pollers()}; }
  const fabric::Fabric* fabric() const override { return &lab_.fabric(); }
  Duration delay() const override { return options_.conditions.delay + options_.conditions.jitter; }

  void settle(const std::vector<bool>& is_in_use) override {
    if (const auto failure = capture_ ? capture_->flush() : std::error_code{})
      shared_.note_capture_failure(failure);
    for (std::size_t host = 0; host < claims_.size(); ++host) {
      if (!is_in_use[host]) claims_[host].release();
    }
  }

 private:
  const InProcessDirectory& shared_;
  LabOptions options_;
  fabric::Trunk trunk_;
  std::unique_ptr<fabric::PcapWriter> capture_;
  std::deque<HostClaim> claims_;
  Lab lab_;
};

}  // namespace

std::unique_ptr<Backend> join_lab(const InProcessDirectory& shared,
                                  const std::filesystem::path& scratch) {
  return std::make_unique<LabBackend>(shared, shared.lab_files(), scratch);
}

}  // namespace spindrift::node
