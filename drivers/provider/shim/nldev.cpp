#include "provider/shim/nldev.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <net/if.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "abi/device_flags.hpp"
#include "provider/shim/overlay.hpp"

namespace spindrift::shim {
namespace {

using Line = std::array<char, 256>;

Line read_line(const PathBuffer& path) {
  Line line{};
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return line;
  if (::read(file, line.data(), line.size() - 1) > 0) *::strchrnul(line.data(), '\n') = '\0';
  ::close(file);
  return line;
}

/// libibverbs takes a device with the same index for the same device. So, as on Linux, those of a
/// new engine get indexes that this process has not seen.
std::uint32_t first_index() {
  constexpr std::uint32_t indexes_per_engine = 1024;
  static constinit std::atomic<std::int64_t> last_made{0};
  static constinit std::atomic<std::uint32_t> engines_before{0};
  struct stat status {};
  if (nodes_graft.is_present(status)) {
    const std::int64_t made = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
    const std::int64_t before = last_made.exchange(made);
    if (before != 0 && before != made) ++engines_before;
  }
  return engines_before * indexes_per_engine;
}

/// The device behind one of the nodes, which are numbered from 0 without a gap.
class TreeDevice {
 public:
  TreeDevice(const char* root, std::uint32_t number) : root_(root) {
    std::snprintf(node_.data(), node_.size(), "uverbs%u", number);
    // The node is made last.
    if (::access(PathBuffer{root, "/dev/infiniband/", node_.data()}.c_str(), F_OK) == 0)
      name_ = read_line({root, "/class/infiniband_verbs/", node_.data(), "/ibdev"});
  }

  bool exists() const { return name_[0] != '\0'; }
  const Line& node() const { return node_; }
  const Line& name() const { return name_; }
  Line text(const char* file) const { return read_line(path_of(file)); }

  /// Of a line such as "4: ACTIVE".
  std::uint8_t number(const char* file) const {
    return static_cast<std::uint8_t>(std::strtoul(text(file).data(), nullptr, 10));
  }

  std::uint64_t guid(const char* file) const {
    Line groups = text(file);
    std::uint64_t value = 0;
    for (char* at = groups.data(); at != nullptr; at = std::strchr(at, ':'))
      value = value << 16 | std::strtoul(*at == ':' ? ++at : at, nullptr, 16);
    return value;
  }

  Line interface() const {
    Line found{};
    DIR* names = ::opendir(path_of("device/net").c_str());
    if (names == nullptr) return found;
    while (const dirent* entry = ::readdir(names)) {
      if (entry->d_name[0] != '.')
        std::memcpy(found.data(), entry->d_name, ::strnlen(entry->d_name, IFNAMSIZ));
    }
    ::closedir(names);
    return found;
  }

 private:
  PathBuffer path_of(const char* file) const {
    return {root_, "/class/infiniband/", name_.data(), "/", file};
  }

  const char* root_;
  Line node_{};
  Line name_{};
};

/// Packs the messages of an answer into datagrams that fit the smallest buffer of any reader.
class Answer {
 public:
  Answer(const nlmsghdr& request, std::uint32_t port, int socket)
      : request_(request), port_(port), socket_(socket) {}

  void begin(std::uint16_t type, std::uint16_t flags) {
    if (size_ + max_message > bytes_.size()) flush();
    start_ = size_;
    const nlmsghdr header{0, type, flags, request_.nlmsg_seq, port_};
    add_bytes(&header, sizeof header);
  }

  void add_bytes(const void* data, std::size_t size) {
    std::memcpy(&bytes_[size_], data, size);
    size_ += NLMSG_ALIGN(size);
    const auto length = static_cast<std::uint32_t>(size_ - start_);
    std::memcpy(&bytes_[start_], &length, sizeof length);
  }

  template <std::integral Number>
  void add(std::uint16_t type, Number value) {
    add(type, &value, sizeof value);
  }
  void add(std::uint16_t type, const Line& text) {
    add(type, text.data(), std::strlen(text.data()) + 1);
  }

  void flush() {
    if (size_ > 0) ::send(socket_, bytes_.data(), size_, MSG_DONTWAIT);
    bytes_ = {};
    size_ = 0;
  }

 private:
  static constexpr std::size_t max_message = 1024;

  void add(std::uint16_t type, const void* data, std::size_t size) {
    const nlattr header{static_cast<std::uint16_t>(sizeof header + size), type};
    add_bytes(&header, sizeof header);
    add_bytes(data, size);
  }

  const nlmsghdr& request_;
  std::uint32_t port_;
  int socket_;
  std::array<char, 3584> bytes_{};
  std::size_t size_ = 0;
  std::size_t start_ = 0;
};

/// Empty if there is none.
std::span<const char> find_attribute(std::span<const char> attributes, std::uint16_t type) {
  nlattr header{};
  for (std::size_t at = 0; at + sizeof header <= attributes.size();
       at += NLA_ALIGN(header.nla_len)) {
    std::memcpy(&header, &attributes[at], sizeof header);
    if (header.nla_len < sizeof header || at + header.nla_len > attributes.size()) break;
    if (header.nla_type == type)
      return attributes.subspan(at + sizeof header, header.nla_len - sizeof header);
  }
  return {};
}

std::optional<std::uint32_t> find_number(std::span<const char> attributes, std::uint16_t type) {
  const std::span<const char> bytes = find_attribute(attributes, type);
  std::uint32_t value = 0;
  if (bytes.size() != sizeof value) return {};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

void describe_device(Answer& answer, const TreeDevice& device) {
  answer.add(RDMA_NLDEV_ATTR_CAP_FLAGS, std::uint64_t{abi::device_capabilities});
  answer.add(RDMA_NLDEV_ATTR_FW_VERSION, device.text("fw_ver"));
  answer.add(RDMA_NLDEV_ATTR_NODE_GUID, device.guid("node_guid"));
  answer.add(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, device.guid("sys_image_guid"));
  answer.add(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, device.number("node_type"));
  answer.add(RDMA_NLDEV_ATTR_DEV_PROTOCOL, Line{"roce"});
}

void describe_port(Answer& answer, const TreeDevice& device) {
  answer.add(RDMA_NLDEV_ATTR_PORT_STATE, device.number("ports/1/state"));
  answer.add(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, device.number("ports/1/phys_state"));
  const Line interface = device.interface();
  if (const std::uint32_t index = ::if_nametoindex(interface.data()); index != 0) {
    answer.add(RDMA_NLDEV_ATTR_NDEV_INDEX, index);
    answer.add(RDMA_NLDEV_ATTR_NDEV_NAME, interface);
  }
}

bool is_dump(const nlmsghdr& request) { return (request.nlmsg_flags & NLM_F_DUMP) != 0; }

bool is_command(const nlmsghdr& request, int command) {
  return request.nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command);
}

/// Returns an errno or 0.
int list_devices(Answer& answer, const nlmsghdr& request, std::span<const char> attributes) {
  const char* root = tree_root();
  if (root == nullptr) return ENODEV;
  const bool is_of_ports = is_command(request, RDMA_NLDEV_CMD_PORT_GET);
  const std::uint32_t first = first_index();
  const auto describe = [&](std::uint32_t index) {
    const TreeDevice device{root, index - first};
    if (!device.exists()) return false;
    answer.begin(request.nlmsg_type, is_dump(request) ? NLM_F_MULTI : 0);
    answer.add(RDMA_NLDEV_ATTR_DEV_INDEX, index);
    answer.add(RDMA_NLDEV_ATTR_DEV_NAME, device.name());
    answer.add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{1});  // the port, or the count of them
    (is_of_ports ? describe_port : describe_device)(answer, device);
    return true;
  };
  if (is_dump(request) && !is_of_ports) {
    for (std::uint32_t index = first; describe(index);) ++index;
    return 0;
  }
  const auto index = find_number(attributes, RDMA_NLDEV_ATTR_DEV_INDEX);
  if (is_of_ports && !is_dump(request) &&
      find_number(attributes, RDMA_NLDEV_ATTR_PORT_INDEX) != 1U) {
    return EINVAL;
  }
  return index && describe(*index) ? 0 : EINVAL;
}

/// Returns an errno or 0. librdmacm finds its own node without an answer.
int name_node(Answer& answer, const nlmsghdr& request, std::span<const char> attributes) {
  const std::span<const char> type = find_attribute(attributes, RDMA_NLDEV_ATTR_CHARDEV_TYPE);
  if (type.size() != sizeof "uverbs" || std::strncmp(type.data(), "uverbs", type.size()) != 0)
    return EOPNOTSUPP;
  const char* root = tree_root();
  const auto index = find_number(attributes, RDMA_NLDEV_ATTR_DEV_INDEX);
  if (root == nullptr || !index) return EINVAL;
  const TreeDevice device{root, *index - first_index()};
  struct stat status {};
  if (!device.exists() || ::stat(node_target, &status) != 0) return EINVAL;
  answer.begin(request.nlmsg_type, 0);
  answer.add(RDMA_NLDEV_ATTR_CHARDEV, std::uint64_t{status.st_rdev});
  answer.add(RDMA_NLDEV_ATTR_CHARDEV_ABI, std::uint64_t{1});
  answer.add(RDMA_NLDEV_ATTR_CHARDEV_NAME, device.node());
  return 0;
}

}  // namespace

void answer_nldev(const nlmsghdr& request, std::span<const char> attributes, std::uint32_t port,
                  int socket) {
  Answer answer{request, port, socket};
  int error = 0;
  if (is_command(request, RDMA_NLDEV_CMD_GET) || is_command(request, RDMA_NLDEV_CMD_PORT_GET)) {
    error = list_devices(answer, request, attributes);
  } else if (is_command(request, RDMA_NLDEV_CMD_GET_CHARDEV)) {
    error = name_node(answer, request, attributes);
  } else if (is_command(request, RDMA_NLDEV_CMD_SYS_GET)) {
    answer.begin(request.nlmsg_type, 0);
    answer.add(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, std::uint8_t{1});  // shared by all namespaces
    // Pages are pinned only for a card, and Linux copies those for a forked child.
    answer.add(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, std::uint8_t{1});
  } else {
    error = EOPNOTSUPP;
  }
  // Some readers look for the end only at the start of a datagram.
  answer.flush();
  if (error == 0 && is_dump(request)) {
    answer.begin(NLMSG_DONE, NLM_F_MULTI);
    answer.add_bytes(&error, sizeof error);
  } else if (error != 0 || (request.nlmsg_flags & NLM_F_ACK) != 0) {
    const nlmsgerr verdict{-error, request};
    answer.begin(NLMSG_ERROR, NLM_F_CAPPED);
    answer.add_bytes(&verdict, sizeof verdict);
  }
  answer.flush();
}

}  // namespace spindrift::shim
