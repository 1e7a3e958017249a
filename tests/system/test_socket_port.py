"""The socket port, on what Linux offers below UDP. Routed networks are in test_networks.py."""

import re
import sys

import pytest
from harness import eventually
from hosts import address, await_path, exchange, neighbours, routed, rping

ENDS = address(4, 1, 1), address(4, 1, 2)
# Carries packets between two tun interfaces, as a VPN's process does.
RELAY = """
import fcntl, os, select, struct
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454ca, 0x1001
ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
for number, end in enumerate(ends, 1):
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", b"tun%d" % number, TUN_WITHOUT_HEADER))
print(flush=True)
while True:
    for end in select.select(ends, [], [])[0]:
        try:
            os.write(ends[end == ends[0]], os.read(end, 65536))
        except OSError:
            pass  # the other end is not up yet
"""
# Holds UDP ports until its input ends.
HOLDER = """
import socket, sys
held = [socket.socket(type=socket.SOCK_DGRAM) for _ in sys.argv[1:]]
for each, port in zip(held, sys.argv[1:]):
    each.bind(("", int(port)))
print(flush=True)
sys.stdin.read()
"""
# Prints the IP header of a datagram that it receives, or sends some until it is ended.
DATAGRAMS = """
import ipaddress, sys, time
from pyverbs import addr, cq, device, mr, pd, qp, wr
context = device.Context(name="spindrift0")
domain, queue = pd.PD(context), cq.CQ(context, 100)
attributes = qp.QPAttr()
attributes.qkey = 7
pair = qp.QP(domain, qp.QPInitAttr(qp_type=4, scq=queue, rcq=queue, cap=qp.QPCap(10, 10)),
             attributes)
memory = mr.MR(domain, 100, 1)
if len(sys.argv) == 1:
    pair.post_recv(wr.RecvWR(num_sge=1, sg=[wr.SGE(memory.buf, 100, memory.lkey)]))
    print(pair.qp_num, flush=True)
    while not queue.poll()[0]:
        time.sleep(0.001)
    sys.exit(print(memory.read(40, 0).hex()))
to, number, gid_index = sys.argv[1:]
route = addr.GlobalRoute(dgid=addr.GID(ipaddress.ip_address(to).packed.hex(":", 2)),
                         sgid_index=int(gid_index), flow_label=0x12345, hop_limit=9,
                         traffic_class=0x68)
handle = addr.AH(domain, attr=addr.AHAttr(is_global=1, gr=route))
while True:
    request = wr.SendWR(num_sge=1, sg=[wr.SGE(memory.buf, 8, memory.lkey)])
    request.set_wr_ud(handle, int(number), 7)
    pair.post_send(request)
    while not queue.poll()[0]:
        time.sleep(0.01)
"""


def python(host, script, arguments="", launcher=""):
    name = f"script{abs(hash(script))}.py"
    if not (path := host.shell.directory / name).exists():  # another host may be reading it
        path.write_text(script)
    return host.start(f"{launcher} {sys.executable} {name} {arguments}")


def hold_ports(host, ports):
    holder = python(host, HOLDER, " ".join(map(str, ports)))
    assert holder.stdout.readline() == "\n", holder.stderr.read()


def kernel_count(host, name):
    return int(re.search(rf"{name} +(\d+)", host.run(f"nstat -saz {name}"))[1])


def datagrams(host, direction):
    """Linux counts each family apart, and an engine counts them together."""
    return sum(kernel_count(host, f"{udp}{direction}Datagrams") for udp in ("Udp", "Udp6"))


def carry_checked_data(server, client):
    for family in (4, 6):
        rping(server, client, address(family, 1, 1), count=20, size=60000)
    for host in (server, client):
        counters = host.stat()["devices"][0]["counters"]
        assert counters["spray_sent"] > 1000 > 10 * counters["spray_resent"]
        assert counters["rx_icrc_errors"] + counters["rx_malformed"] == 0


@pytest.mark.parametrize("offloads, are_runs_whole", [
    ("tx-udp-segmentation on", True), ("tx-udp-segmentation off gro on", None),
    ("tx off gso off gro off", False)], ids=["offload", "software", "none"])
def test_runs_cross_with_whatever_offloads_there_are(machine, offloads, are_runs_whole):
    server, client = neighbours(machine)
    for host in (server, client):
        host.run(f"ethtool --offload eth0 {offloads}")
    with server.daemon(), client.daemon():
        carry_checked_data(server, client)
        packets = client.counter("tx_packets")
    assert 4 * datagrams(client, "Out") < packets
    assert are_runs_whole in (None, 2 * datagrams(server, "In") < packets)


@pytest.mark.parametrize("upper", [
    "add upper type bridge; ip link set eth0 master upper",
    "add upper link eth0 type macvlan mode bridge"], ids=["bridge", "macvlan"])
def test_an_interface_above_another(machine, upper):
    server, client = neighbours(machine)
    server.script(f"ip address flush dev eth0; ip link {upper}")
    server.attach("upper", 1, 1)
    await_path(server, client)
    with server.daemon("--iface upper"), client.daemon():
        carry_checked_data(server, client)


def test_a_tunnel(machine):
    server, client, outside = (machine.namespace() for _ in range(3))
    relay = python(outside, RELAY)
    assert relay.stdout.readline() == "\n", relay.stderr.read()
    for number, host in enumerate((server, client), 1):
        outside.run(f"ip link set tun{number} netns {host.pid} name wg0 mtu 1420")
        host.attach("wg0", 1, number)
    await_path(server, client)
    assert "no Ethernet interface" in server.run("spindrift daemon --iface wg0 --driver af_packet",
                                                 status=2)
    with server.daemon("--iface wg0"), client.daemon("--iface wg0"):
        carry_checked_data(server, client)
        assert len({re.search(r"node_guid:\s+(\S+)", host.verbs("ibv_devinfo"))[1]
                    for host in (server, client)}) == 2


@pytest.mark.parametrize("hook, peer_driver", [
    ("input", "socket"), ("input", "af_packet"), ("output", "socket")])
def test_the_firewall_is_obeyed(machine, hook, peer_driver):
    """The plain packets of af_packet have no checksum, and so come through the raw socket."""
    host, peer = neighbours(machine)
    settings = f'[[device]]\ninterface = "eth0"\ndriver = "{peer_driver}"\ntransport = "plain"'
    with host.daemon() as daemon, peer.configured(settings):
        pingpong = "ibv_rc_pingpong -c -e -n 50"
        assert "50 iters" in exchange(host, peer, pingpong, ENDS)
        assert host.counter("rx_packets") == peer.counter("tx_packets")
        host.nft(f"table inet f {{ chain c {{ type filter hook {hook} priority 0; "
                 "udp dport 4791 counter drop; }; }")
        behind = host if hook == "input" else peer
        before = behind.counter("rx_packets")
        assert "retry counter exceeded" in exchange(host, peer, pingpong, ENDS, status=1)
        assert host.nft_counts()[0] > 0 and behind.counter("rx_packets") == before
        assert daemon.log().count("see this host's firewall") == (hook == "output")


@pytest.mark.parametrize("are_runs_cut_up", [True, False], ids=["wire", "veth"])
def test_a_peer_on_af_packet(machine, are_runs_cut_up):
    server, client = neighbours(machine)
    if are_runs_cut_up:
        client.cut_up_runs()
    with server.daemon("--iface eth0 --driver af_packet"), client.daemon():
        carry_checked_data(server, client)
        packets = client.counter("tx_packets")
    assert (2 * datagrams(client, "Out") < packets) == are_runs_cut_up


def test_packets_that_are_built_singly_leave_together(machine):
    server, client = neighbours(machine)
    with server.daemon(), client.daemon():
        exchange(server, client, "ib_write_bw -q 32 -s 64 -n 200 -l 4 -t 4", ENDS)
        packets = client.counter("spray_sent")
        assert server.counter("rx_write_requests") == 32 * 200
        assert server.counter("rx_icrc_errors") + server.counter("rx_malformed") == 0
    assert datagrams(client, "Out") < packets


def test_another_udp_port_and_one_that_is_taken(machine):
    server, client = neighbours(machine)
    hold_ports(server, [4791])
    refusal = server.run("spindrift daemon --iface eth0", status=1)
    assert re.search("UDP port 4791 is taken on eth0, by Soft-RoCE.*af_packet.*udp_port", refusal)
    settings = '[[device]]\ninterface = "eth0"\nudp_port = 4800'
    with client.configured(settings):
        assert "UDP port 4800 closed" in client.run(f"spindrift doctor {ENDS[0]}", status=1)
        with server.configured(settings):
            carry_checked_data(server, client)


def test_source_ports_that_another_program_holds_are_left_to_it(machine):
    server, client = neighbours(machine)
    held = range(64512, 65536, 32)
    hold_ports(client, held)
    server.nft("table ip f { chain c { type filter hook input priority 0; udp dport 4791 "
               f"udp sport {{ {', '.join(map(str, held))} }} counter; }}; }}")
    with server.daemon(), client.daemon():
        carry_checked_data(server, client)
    assert server.nft_counts() == [0]


@pytest.mark.parametrize("family, group, header", [
    (4, "239.1.2.3", "0{40}4568.{12}3f11.{4}c6120202c6120101"),
    (6, "ff0e::1234", "66812345.{4}113f20010db800020+220010db800010+1")], ids=["ipv4", "ipv6"])
def test_a_datagram_keeps_its_class_its_hop_limit_and_its_flow_label(machine, family, group,
                                                                     header):
    """Unicast leaves with 64 hops, and multicast with as many as were asked for."""
    server, client, router = routed(machine)
    hops = "ip ttl" if family == 4 else "ip6 hoplimit"
    router.nft("table netdev f { chain c { type filter hook ingress device to2 priority 0; "
               f"udp dport 4791 {hops} 9 counter; }}; }}")
    with server.daemon(), client.daemon():
        receiver = python(server, DATAGRAMS, "", server.launcher)
        index = client.gid_index(address(family, 2, 2))
        for to, number in ((address(family, 1, 1), int(receiver.stdout.readline())),
                           (group, 0xffffff)):
            python(client, DATAGRAMS, f"{'::ffff:' * (family == 4)}{to} {number} {index}",
                   client.launcher)
        assert re.fullmatch(header, machine.shell.finish(receiver).stdout.strip())
        eventually(lambda: router.nft_counts()[0] > 0)


def test_a_host_that_does_not_answer_holds_up_no_other(machine):
    """The kernel keeps its packets, and counts them against the socket, while it asks for it."""
    server, client = neighbours(machine)
    client.run("sysctl net.ipv4.neigh.eth0.unres_qlen_bytes=100000000 "
               "net.ipv4.neigh.eth0.retrans_time_ms=600000")
    server.run("ip address add 198.18.1.3/24 dev eth0")
    with server.daemon(), client.daemon():
        client.run(f"ping -c 1 {ENDS[0]}")
        server.run("sysctl net.ipv4.conf.eth0.arp_ignore=8")
        flood = "ib_send_bw -c UD -F -D 600 -p 18600 -x"
        server.start(f"{server.launcher} {flood} {server.gid_index('198.18.1.3')}")
        eventually(lambda: server.run("ss -Htln sport = 18600"))
        client.start(f"{client.launcher} {flood} 0 {ENDS[0]}")
        eventually(lambda: kernel_count(client, "UdpSndbufErrors") > 0)
        rping(server, client, address(6, 1, 1), count=10)
