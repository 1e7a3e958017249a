#include "netlink/interfaces.hpp"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::netlink {
namespace {

/// This is IFF_LOWER_UP, which <net/if.h> lacks. IFF_RUNNING follows it up to a second late.
constexpr unsigned has_carrier = 1U << 16;

/// A veth or a tunnel also has an IFLA_LINK, but is not on that interface's link.
constexpr std::array stacked_kinds{"vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec"};
constexpr std::size_t max_alternative_name = 127;

NetworkInterface read_link(const nlmsghdr& message) {
  const auto& header = header_of<ifinfomsg>(message);
  const Attributes attributes{message, sizeof header};
  const Attributes details = attributes.nested(IFLA_LINKINFO);
  NetworkInterface link{
      .index = static_cast<std::uint32_t>(header.ifi_index),
      .name = attributes.text(IFLA_IFNAME),
      .kind = details.text(IFLA_INFO_KIND),
      .is_ethernet = header.ifi_type == ARPHRD_ETHER,
      .is_loopback = (header.ifi_flags & IFF_LOOPBACK) != 0,
      .is_up = (header.ifi_flags & IFF_UP) != 0,
      .is_running = (header.ifi_flags & IFF_UP) != 0 && (header.ifi_flags & has_carrier) != 0,
      .is_promiscuous = (header.ifi_flags & IFF_PROMISC) != 0,
      .mac = attributes.value<wire::MacAddress>(IFLA_ADDRESS).value_or(wire::MacAddress{}),
      .mtu = attributes.value<std::uint32_t>(IFLA_MTU).value_or(0),
      .master = attributes.value<std::uint32_t>(IFLA_MASTER).value_or(0),
      .addresses = {},
      .subnets = {}};
  if (std::ranges::count(stacked_kinds, link.kind) > 0 &&
      attributes.bytes(IFLA_LINK_NETNSID).empty())
    link.lower = attributes.value<std::uint32_t>(IFLA_LINK).value_or(0);
  const Attributes vlan = details.nested(IFLA_INFO_DATA);
  if (link.kind == "vlan" && link.lower != 0 &&
      vlan.value<std::uint16_t>(IFLA_VLAN_PROTOCOL) == htons(ETHERTYPE_VLAN)) {
    link.parent = link.lower;
    link.vlan = vlan.value<wire::Vlan>(IFLA_VLAN_ID).value_or(wire::Vlan::none);
  }
  return link;
}

void read_address(const nlmsghdr& message, std::vector<NetworkInterface>& interfaces) {
  const auto& header = header_of<ifaddrmsg>(message);
  const Attributes attributes{message, sizeof header};
  auto address = attributes.address(IFA_LOCAL);
  if (!address) address = attributes.address(IFA_ADDRESS);
  const auto owner = std::ranges::find(interfaces, header.ifa_index, &NetworkInterface::index);
  const bool is_unfit =
      header.ifa_family == AF_INET6 &&
      (header.ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED | IFA_F_TEMPORARY)) != 0;
  if (address && owner != interfaces.end() && !is_unfit &&
      std::ranges::count(owner->addresses, *address) == 0) {
    owner->addresses.push_back(*address);
    owner->subnets.push_back({*address, header.ifa_prefixlen});
  }
}

/// Returns an errno, or 0.
int change_address(std::uint16_t type, std::uint16_t flags, const std::string& interface,
                   const Prefix& prefix) {
  const ifaddrmsg header{family_of(prefix.address), prefix.length, 0, RT_SCOPE_UNIVERSE,
                         ::if_nametoindex(interface.c_str())};
  return Netlink{}.ask(Request{type, flags, header}
                           .with(IFA_LOCAL, prefix.address.on_wire())
                           .with(IFA_ADDRESS, prefix.address.on_wire()));
}

}  // namespace

bool Prefix::contains(const wire::IpAddress& other) const {
  if (address.is_v4() != other.is_v4()) return false;
  for (unsigned bit = 0; bit < length; ++bit) {
    if (((address.on_wire()[bit / 8] ^ other.on_wire()[bit / 8]) & (0x80U >> bit % 8)) != 0)
      return false;
  }
  return true;
}

bool ask_ethtool(const std::string& interface, void* command) {
  const os::Descriptor socket{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq request{};
  interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = static_cast<char*>(command);
  return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0;
}

std::vector<NetworkInterface> read_interfaces(Netlink& netlink) {
  for (;;) {
    std::vector<NetworkInterface> all;
    int error = netlink.ask({RTM_GETLINK, NLM_F_DUMP, ifinfomsg{}},
                            [&](const nlmsghdr& message) { all.push_back(read_link(message)); });
    if (error == 0) {
      error = netlink.ask({RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}},
                          [&](const nlmsghdr& message) { read_address(message, all); });
    }
    if (error == 0) return all;
    if (error != EINTR) fail(error, "cannot list the network interfaces");
  }
}

std::uint32_t index_of(Netlink& netlink, const std::string& name) {
  if (name.size() > max_alternative_name) return 0;
  std::uint32_t index = 0;
  // The kernel looks either attribute up among both kinds of name.
  netlink.ask(Request{RTM_GETLINK, 0, ifinfomsg{}}.with(
                  name.size() < IF_NAMESIZE ? IFLA_IFNAME : IFLA_ALT_IFNAME,
                  {reinterpret_cast<const std::uint8_t*>(name.c_str()), name.size() + 1}),
              [&](const nlmsghdr& message) { index = header_of<ifinfomsg>(message).ifi_index; });
  return index;
}

std::uint32_t index_of(const std::string& name) {
  Netlink netlink;
  return index_of(netlink, name);
}

std::optional<NetworkInterface> find_interface(const std::string& name) {
  Netlink netlink;
  const auto all = read_interfaces(netlink);
  const auto found = std::ranges::find(all, index_of(netlink, name), &NetworkInterface::index);
  return found != all.end() ? std::optional{*found} : std::nullopt;
}

std::string name_of(std::uint32_t interface) {
  std::array<char, IF_NAMESIZE> name{};
  return ::if_indextoname(interface, name.data()) != nullptr ? name.data() : "";
}

std::optional<BitRate> speed_of(const std::string& interface) {
  ethtool_cmd settings{};
  settings.cmd = ETHTOOL_GSET;
  const auto megabits = ask_ethtool(interface, &settings) ? ethtool_cmd_speed(&settings) : 0;
  if (megabits == 0 || static_cast<int>(megabits) == SPEED_UNKNOWN) return {};
  return BitRate{megabits * 1e6};
}

std::uint16_t channels_of(const std::string& interface) {
  ethtool_channels channels{};
  channels.cmd = ETHTOOL_GCHANNELS;
  ask_ethtool(interface, &channels);
  return static_cast<std::uint16_t>(std::max(channels.combined_count, 1U));
}

std::uint16_t receive_queues_of(const std::string& interface) {
  ethtool_channels channels{};
  channels.cmd = ETHTOOL_GCHANNELS;
  ask_ethtool(interface, &channels);
  return static_cast<std::uint16_t>(std::max(channels.combined_count + channels.rx_count, 1U));
}

void bring_up(const std::string& interface, const wire::MacAddress& mac, std::uint32_t mtu,
              const std::vector<Prefix>& addresses) {
  Netlink netlink;
  const std::uint32_t index = ::if_nametoindex(interface.c_str());
  ifinfomsg link{};
  link.ifi_index = static_cast<int>(index);
  link.ifi_flags = link.ifi_change = IFF_UP;
  Request change{RTM_SETLINK, 0, link};
  // Setting the MAC address, even to what it is, would drop the interface's permanent neighbours.
  if (find_interface(interface).value_or(NetworkInterface{}).mac != mac)
    change.with(IFLA_ADDRESS, mac);
  if (const int error = netlink.ask(change.with(IFLA_MTU, mtu)))
    fail(error, "cannot set up " + interface);
  for (const Prefix& prefix : addresses) add_address(interface, prefix);
}

void add_address(const std::string& interface, const Prefix& prefix) {
  if (const int error =
          change_address(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, interface, prefix))
    fail(error, "cannot give " + interface + " the address " + prefix.address.to_string());
}

void remove_address(const std::string& interface, const Prefix& prefix) {
  change_address(RTM_DELADDR, 0, interface, prefix);
}

}  // namespace spindrift::netlink
