"""One daemon and its host: changes, several devices and cores, and starting and stopping."""

import os
import re
import shlex
from pathlib import Path

import pytest
from harness import AS_NOBODY, TIMEOUT, assert_passed, eventually
from hosts import Host, Transfer, address, exchange, neighbours, routed, rping, run_the_usual

ENDS = address(4, 1, 1), address(4, 1, 2)
DRIVERS = pytest.mark.parametrize("driver", ["socket", "af_packet"])


def test_changes_of_link_and_address_are_events(machine):
    host, peer = neighbours(machine)
    with host.daemon(), peer.daemon():
        _, events = host.watch("spindrift run -- stdbuf -oL ibv_asyncwatch")
        eventually(lambda: "async event FD" in events())

        def after(event, command, actor=host):
            before = len(events())
            actor.run(command)
            eventually(lambda: re.search(rf"IBV_EVENT_{event} .*port 1", events()[before:]))
            return host.verbs("ibv_devinfo -v")

        assert "198.18.1.77" in after("GID_CHANGE", "ip address add 198.18.1.77/24 dev eth0")
        rping(host, peer, "198.18.1.77")
        assert "198.18.1.77" not in after("GID_CHANGE", "ip address del 198.18.1.77/24 dev eth0")
        for actor in (peer, host):
            assert "PORT_DOWN" in after("PORT_ERR", "ip link set eth0 down", actor)
            assert "DOWN" in host.verbs("ibstatus")
            assert "PORT_ACTIVE" in after("PORT_ACTIVE", "ip link set eth0 up", actor)
        for each in (host, peer):
            each.run("ip link set eth0 mtu 3000")
            eventually(lambda: re.search(r"active_mtu:\s+2048", each.verbs("ibv_devinfo")))
        assert re.search(r"Mtu +: 2048", exchange(host, peer, "ib_write_bw -n 100", ENDS))
        after("PORT_ERR", "ip link delete eth0")
        eventually(lambda: "GID[" not in host.verbs("ibv_devinfo -v"))


def test_an_address_that_comes_late_becomes_gid_zero(machine):
    host, peer = neighbours(machine)
    host.run("ip -4 address flush dev eth0")
    with host.daemon(), peer.daemon():
        assert host.gid_index(address(6, 1, 1)) == 0
        host.run(f"ip address add {ENDS[0]}/24 dev eth0")
        assert host.gid_index(ENDS[0]) == 0
        rping(host, peer, ENDS[0])


@DRIVERS
def test_a_transfer_follows_its_gateway_and_its_neighbour(machine, driver):
    server, client, router = routed(machine)
    options = f"--iface eth0 --driver {driver}"
    with server.daemon(options), client.daemon(options), Transfer(server, client) as transfer:
        # The same router under a second address and MAC, which then becomes the only way.
        router.script("""ip link add second link to2 type macvlan
                         ip address add 198.18.2.10/32 dev second
                         sysctl net.ipv4.conf.all.arp_ignore=1; ip link set second up""")
        client.run("ip route replace default via 198.18.2.10")
        router.filter("iifname to2 drop")
        transfer.goes_on()
        router.run("sysctl net.ipv4.conf.to1.arp_notify=1")
        router.run("ip link set to1 address 02:00:00:00:00:99")
        transfer.goes_on()
        server.run("sysctl net.ipv4.conf.eth0.arp_notify=1")
        server.run("ip link set eth0 address 02:00:00:00:00:11")


def test_a_transfer_outlasts_its_link_going_down_and_up(machine):
    server, client, router = routed(machine)
    with server.daemon(), client.daemon(), Transfer(server, client) as transfer:
        for end in ("to1", "to2"):
            router.run(f"ip link set {end} down")
            eventually(lambda: "down" in {host.stat()["devices"][0]["state"]
                                          for host in (server, client)})
            router.run(f"ip link set {end} up")
            transfer.goes_on()


def test_a_permanent_neighbour_stays_so(machine):
    server, client = neighbours(machine)
    server.cut_up_runs()
    server.run("ip link set eth0 address 02:00:00:00:00:01")
    client.run(f"ip neighbour add {ENDS[0]} lladdr 02:00:00:00:00:01 dev eth0 nud permanent")
    with server.daemon(), client.daemon("--iface eth0 --driver af_packet"):
        rping(server, client, ENDS[0])
        assert "PERMANENT" in client.run(f"ip neighbour show {ENDS[0]}")


def test_several_devices_in_one_daemon(machine):
    server, client = neighbours(machine)
    server.wire("eth1", client, "eth1", 9000)
    server.attach("eth1", 2, 1)
    client.attach("eth1", 2, 2)
    both = "--iface eth0 --iface eth1"
    with server.daemon(both), client.daemon(both):
        for subnet, carried in ((2, [0, 10]), (1, [10, 10])):
            rping(server, client, address(4, subnet, 1), count=10)
            assert [device["counters"]["rx_write_requests"]
                    for device in client.stat()["devices"]] == carried
        assert [device["mtu"] for device in server.stat()["devices"]] == [1024, 4096]
        sent = server.counter("tx_looped_back")
        assert "1000 iters" in server.verbs(
            "env SPINDRIFT_LAB_IP1=yes pair ibv_rc_pingpong -g 0 -c -e")
        assert server.counter("tx_looped_back") > sent + 2000


@pytest.mark.parametrize("to", [ENDS[0], address(6, 1, 1), "127.0.0.1", "::1"])
def test_a_host_can_talk_to_itself(machine, to):
    host, _ = neighbours(machine)
    with host.daemon():
        rping(host, host, to, count=10)
        assert host.counter("tx_packets") == 0


@DRIVERS
def test_cores_share_the_traffic_to_one_peer(machine, driver):
    server, client = neighbours(machine)
    options = f"--iface eth0 --cores 2 --driver {driver}"
    with server.daemon(options), client.daemon(options):
        for operation in ("write", "read", "send"):
            exchange(server, client, f"ib_{operation}_bw -q 4 -n 50", ENDS)
        exchange(server, client, "ibv_srq_pingpong -c -e -n 100 -r 100", ENDS)
        with Transfer(server, client):
            rping(client, server, ENDS[1], count=30)
        for host in (server, client):
            for core in host.stat()["devices"][0]["cores"]:
                # af_packet scatters frames by their ports, with no regard to their owners.
                assert (core["counters"]["handed_over"] > 100) == (driver == "af_packet")
                assert core["counters"]["spray_sent"] > 5000


def test_cores_pass_the_verbs_tests(machine):
    host, _ = neighbours(machine, 9000)
    with host.daemon("--iface eth0 --cores 3"):
        assert_passed(host.verbs(f"env SPINDRIFT_TEST_ADDRESS={ENDS[0]} "
                                 "verbs-tests ~[large]~[cycles]", timeout=3 * TIMEOUT))
        assert all(core["counters"]["rc_sent"] for core in host.stat()["devices"][0]["cores"])


def test_cores_can_be_pinned_and_spin(machine):
    server, client = neighbours(machine)
    settings = 'cpus = [0]\nidle = "spin"\n[[device]]\ninterface = "eth0"\nname = "roce0"'
    with server.configured(settings) as daemon, client.daemon():
        assert "roce0" in server.verbs("ibv_devices")
        threads = {(task / "comm").read_text(): os.sched_getaffinity(int(task.name))
                   for task in Path(f"/proc/{daemon.pid}/task").iterdir()}
        assert threads["core-0\n"] == {0}
        assert os.sched_getaffinity(daemon.pid) == (os.sched_getaffinity(0) - {0} or {0})
        rping(server, client, ENDS[0], count=10)


def test_a_port_that_dpdk_owns_passes_other_traffic_to_the_kernel(machine):
    server, client = neighbours(machine, 9000)
    server.run("ip address flush dev eth0")
    # So that the kernel hears the link through the daemon alone.
    server.nft("table netdev deaf { chain in { type filter hook ingress device eth0 priority 0; "
               "policy drop; }; }")
    client.run("ethtool --offload eth0 tx off")
    settings = f"""cores = 2
        [[device]]
        dpdk = "net_af_packet0,iface=eth0,qpairs=2"
        addresses = ["{ENDS[0]}/24", "{address(6, 1, 1)}/64"]"""
    with server.configured(settings), client.daemon():
        client.run("ip link set eth0 mtu 1500")
        eventually(lambda: client.stat()["devices"][0]["mtu"] == 1024)
        for family in (4, 6):
            run_the_usual(server, client, (address(family, 1, 1), address(family, 1, 2)), 20)
        client.run(f"ping -c 1 -s 1472 {ENDS[0]}")
        assert server.counter("rx_malformed") == 0
    server.run("ip link show spindrift0", status=1)


@pytest.mark.parametrize("driver", ["socket", "af_packet", "af_xdp"])
def test_a_daemon_leaves_its_interface_as_it_was_even_after_one_was_killed(machine, driver):
    host, peer = neighbours(machine)
    peer.cut_up_runs()
    host.run("ip link set eth0 promisc on")
    eventually(lambda: "state UP" in host.run("ip link show eth0"))
    before = host.run("ip -details link show eth0")
    options = f"--iface eth0 --driver {driver}"
    killed = host.daemon(options)
    host.script(f"kill -9 {killed.pid}")
    killed.process.wait(timeout=TIMEOUT)
    peer.run(f"ping -c 1 {ENDS[0]}")
    with host.daemon(options), peer.daemon():
        rping(host, peer, ENDS[0], count=10)
    assert host.run("ip -details link show eth0") == before
    assert host.run("find /run -mindepth 2") == ""


def test_any_user_can_use_a_daemon_and_only_a_privileged_one_can_send_frames(machine):
    server, client = neighbours(machine)
    nobody = shlex.join(AS_NOBODY)
    assert "CAP_NET_RAW" in server.run(
        f"{nobody} env SPINDRIFT_RUN_DIR=run spindrift daemon --iface eth0 --driver af_packet",
        status=1)
    with server.daemon(), client.daemon():
        server.launcher = client.launcher = f"{nobody} spindrift run --"
        rping(server, client, ENDS[0])
        assert list(server.stat()["clients_opened"]) == ["descriptor"]


def test_a_second_daemon_is_turned_away(machine):
    host, peer = neighbours(machine)
    with host.daemon(), peer.daemon():
        assert "another engine serves /run/spindrift" in host.run(
            "spindrift daemon --iface eth0", status=1)
        assert "eth0 is held by process" in host.run(
            "env SPINDRIFT_RUN_DIR=run spindrift daemon --iface eth0", status=1)
        rping(host, peer, ENDS[0], count=10)


def test_daemons_of_other_drivers_and_users_share_a_host(machine):
    host, peer = neighbours(machine)
    host.wire("eth1", peer, "eth1")
    host.attach("eth1", 2, 1)
    peer.attach("eth1", 2, 2)
    other = Host(machine.shell, [*host.prefix, *AS_NOBODY, "env", "SPINDRIFT_RUN_DIR=run"])
    with host.daemon("--iface eth1 --driver af_packet"), other.daemon(), peer.daemon():
        rping(other, peer, ENDS[0], count=10)


def test_af_xdp_says_when_the_mtu_is_too_large(machine):
    host, _ = neighbours(machine, 9000)
    output = host.run("spindrift daemon --iface eth0 --driver af_xdp", status=1)
    assert "whose MTU is 9000" in output


def test_run_serves_a_configuration_for_as_long_as_its_command(machine):
    server, client = neighbours(machine)
    (machine.shell.directory / "client.toml").write_text(
        'version = 1\nrun_directory = "/run/own"\n[[device]]\ninterface = "eth0"')
    client.launcher = "spindrift run --config client.toml --"
    with server.daemon():
        rping(server, client, ENDS[0], count=10)
    client.run("test -e /run/own", status=1)
