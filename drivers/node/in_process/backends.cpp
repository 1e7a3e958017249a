#include "node/in_process/backends.hpp"

#include "node/interface_backend.hpp"
#include "node/lab.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::node {
namespace {

class HostClaim final : public engine::Claim {
 public:
  HostClaim(fabric::Trunk& trunk, std::uint32_t host, runtime::PollLoop& loop)
      : trunk_(trunk), host_{host}, loop_(loop) {}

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
      bell_.emplace(loop_.wakers(), os::duplicate(trunk_.bell(host_).get()),
                    runtime::PollLoop::wake_tag, os::Poller::Trigger::edge);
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
  runtime::PollLoop& loop_;
  std::optional<os::Poller::Watch> bell_;
};

std::unique_ptr<fabric::PcapWriter> join_capture(os::Descriptor file) {
  return file ? std::make_unique<fabric::PcapWriter>(std::move(file),
                                                     fabric::PcapWriter::Start::at_end)
              : nullptr;
}

/// These must be open before the lab that uses them.
struct SharedLabFiles {
  SharedLabFiles(const InProcessDirectory& shared, InProcessDirectory::LabFiles files)
      : options(shared.options()),
        trunk(std::move(files.trunk), shared.path(), options.hosts),
        capture(join_capture(std::move(files.capture))) {}

  LabOptions options;
  fabric::Trunk trunk;
  std::unique_ptr<fabric::PcapWriter> capture;
};

/// A lab whose hosts are spread over the engines of several programs.
class SharedLabBackend final : SharedLabFiles, public LabBackend {
 public:
  SharedLabBackend(const InProcessDirectory& shared, const std::filesystem::path& scratch)
      : SharedLabFiles(shared, shared.lab_files()),
        LabBackend(options, {scratch, capture.get(), &trunk}),
        shared_(shared) {}

  void release_unused(const std::vector<bool>& is_device_in_use) override {
    if (const auto failure = capture ? capture->flush() : std::error_code{})
      shared_.note_capture_failure(failure);
    for (std::size_t host = 0; host < claims_.size(); ++host) {
      if (!is_device_in_use[host]) claims_[host].release();
    }
  }

 private:
  engine::Claim* claim_on(std::uint32_t host, runtime::PollLoop& loop) override {
    return &claims_.emplace_back(trunk, host, loop);
  }

  const InProcessDirectory& shared_;
  std::deque<HostClaim> claims_;
};

}  // namespace

std::unique_ptr<Backend> join_lab(const InProcessDirectory& shared,
                                  const std::filesystem::path& scratch) {
  return std::make_unique<SharedLabBackend>(shared, scratch);
}

std::unique_ptr<Backend> take_interfaces(const InProcessDirectory& shared,
                                         const std::filesystem::path& scratch) {
  return std::make_unique<InterfaceBackend>(
      shared.config(),
      InterfaceBackend::Setup{
          .run_directory = shared.path().parent_path(), .scratch = scratch, .is_in_process = true});
}

}  // namespace spindrift::node
