"""Spindrift, with no settings, against Linux's own RoCEv2."""

import re

import pytest
from harness import AS_NOBODY, NOBODY, eventually
from hosts import Host, address, await_path, converse, exchange, rping

ROLES = pytest.mark.parametrize("role", ["server", "client"])
# Each role with one family, and in the long form with both.
BOTH_WAYS = pytest.mark.parametrize("role, family", [
    ("server", 4), ("client", 6), pytest.param("server", 6, marks=pytest.mark.long),
    pytest.param("client", 4, marks=pytest.mark.long)])


class Ends:
    """`role` is Spindrift's."""

    def __init__(self, world, role, family):
        hosts = [(world.near, 1), (world.rxe, 2)][::1 if role == "server" else -1]
        self.hosts = [host for host, _ in hosts]
        self.addresses = [address(family, 1, number) for _, number in hosts]
        self.via = address(4, 1, hosts[0][1])
        self.world = world
        self.before = world.near.counter("rx_bytes"), world.near.counter("tx_bytes")

    def exchange(self, program):
        return exchange(*self.hosts, program, self.addresses, self.via)

    def check_carried(self, payload):
        near = self.world.near
        assert near.counter("rx_bytes") + near.counter("tx_bytes") - sum(self.before) > payload
        assert near.counter("rx_icrc_errors") + near.counter("rx_malformed") == 0
        assert all(channel["state"] == "greeting"
                   for channel in near.stat()["devices"][0]["channels"]
                   if channel["peer"] in self.addresses)


@BOTH_WAYS
@pytest.mark.parametrize("kind, size", [("rc", 5000), ("uc", 5000), ("ud", 1000)])
def test_pingpong(world, role, family, kind, size):
    ends = Ends(world, role, family)
    assert ends.exchange(f"ibv_{kind}_pingpong -c -e -n 100 -s {size}").count("100 iters") == 2
    ends.check_carried(200 * size)


@BOTH_WAYS
@pytest.mark.parametrize("program, size", [
    ("ib_write_bw -s 20000", 20000), ("ib_read_bw -o 16 -s 20000", 20000),
    ("ib_atomic_bw -o 16", 8),
    pytest.param("ib_atomic_bw -o 16 -A CMP_AND_SWAP", 8, marks=pytest.mark.long)])
def test_perftest(world, role, family, program, size):
    ends = Ends(world, role, family)
    assert re.search(rf"^ {size}\s+50\s", ends.exchange(f"{program} -n 50 -t 8"), re.MULTILINE)
    ends.check_carried(50 * size)


@BOTH_WAYS
def test_rping(world, role, family):
    ends = Ends(world, role, family)
    rping(*ends.hosts, ends.addresses[0], count=20)
    ends.check_carried(40 * 30000)


@BOTH_WAYS
def test_udaddy(world, role, family):
    ends = Ends(world, role, family)
    (server, client), to = ends.hosts, ends.addresses[0]
    output = converse(server, f"udaddy -C 20 -b {to}", client, f"udaddy -C 20 -s {to}",
                      server.has_cm_listener)
    assert output.count("return status 0") == 2
    ends.check_carried(40 * 100)


@BOTH_WAYS
def test_rc_at_one_percent_loss(world, lossy, role, family):
    ends = Ends(world, role, family)
    # Either end exits once it has its last message, so nobody could repeat the ACK of that.
    world.switch.nft("insert rule bridge f forward udp dport 4791 "
                     "@th,64,8 0x11 @th,168,24 50 accept")
    assert ends.exchange("ibv_rc_pingpong -c -e -n 50 -s 10000").count("50 iters") == 2
    for program in ("ib_write_bw", "ib_read_bw -o 16"):
        ends.exchange(f"{program} -s 20000 -n 50 -t 8")
    ends.check_carried(3_000_000)


@pytest.mark.long
@ROLES
def test_rping_at_one_percent_loss(world, lossy, role):
    ends = Ends(world, role, 4)
    rping(*ends.hosts, ends.addresses[0], count=20)


@ROLES
def test_a_port_with_no_listener_is_refused(world, role):
    ends = Ends(world, role, 4)
    output = ends.hosts[1].verbs(f"rping -c -a {ends.addresses[0]}", status=255)
    assert "REJECTED, error 8" in output


def test_without_a_raw_socket_ipv6_works_and_ipv4_is_explained(world):
    host = world.switch.namespace()
    host.wire("eth0", world.switch, "unprivileged")
    world.switch.run("ip link set unprivileged master switch up")
    host.attach("eth0", 1, 3)
    host.run("ethtool --offload eth0 tx off")
    await_path(host, world.guest, (address(4, 1, 3), address(6, 1, 3)))
    host.run(f"install -d -o {NOBODY} /run/spindrift")
    user = Host(host.shell, [*host.prefix, *AS_NOBODY])
    with user.daemon() as daemon:
        rping(user, world.rxe, address(6, 1, 3), count=5)
        assert re.search(r"note +plain RoCE .*no raw socket", user.run("spindrift doctor"))
        world.rxe.start(f"timeout 20 rping -c -a {address(4, 1, 3)}")
        eventually(lambda: "takes CAP_NET_RAW" in daemon.log())
        assert re.search(r"PROBLEM plain RoCE .*failed their ICRC\n +Fix: .*CAP_NET_RAW",
                         user.run("spindrift doctor", status=1))
