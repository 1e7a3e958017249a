"""Hosts as people have them: each works, or the log and `doctor` name the cause."""

import re

import pytest
from harness import eventually
from hosts import Host, Transfer, address, await_path, converse, exchange, neighbours, rping

SERVER, CLIENT = ENDS = address(4, 1, 1), address(4, 1, 2)
LONG = pytest.mark.long
MACVLAN = "ip link add upper link eth0 type macvlan mode bridge"
BRIDGE = "ip link add upper address 02:00:00:00:00:77 type bridge; ip link set eth0 master upper"
STACKED = """ip link add middle type bridge; ip link set eth0 master middle; ip link set middle up
             ip link add upper link middle type macvlan mode bridge"""


def works(server, client, to=SERVER):
    rping(server, client, to, count=3)


def with_address_above(machine, commands):
    server, client = neighbours(machine)
    server.script(f"ip address flush dev eth0 scope global; {commands}")
    server.attach("upper", 1, 1)
    await_path(server, client, [SERVER])
    return server, client


def mac_of(host, interface):
    return re.search(r"link/ether (\S+)", host.run(f"ip link show {interface}"))[1]


def plug_in(server, client, mtu=1500):
    server.wire("eth0", client, "eth0", mtu)
    server.attach("eth0", 1, 1)
    client.attach("eth0", 1, 2)


def await_state(state, *hosts):
    for host in hosts:
        eventually(lambda: (device := host.stat()["devices"][0])["state"] == state
                   and (state == "down" or device["address"].startswith("198.")))


def two_nics_on_one_subnet(machine):
    """The server's routes prefer eth0, and its address is on eth1."""
    server, client, switch = (machine.namespace() for _ in range(3))
    switch.run("ip link add switch up type bridge")
    for number, (host, name, own) in enumerate(
            [(server, "eth0", 3), (server, "eth1", 1), (client, "eth0", 2)]):
        host.wire(name, switch, f"port{number}")
        switch.run(f"ip link set port{number} up master switch")
        host.attach(name, 1, own)
    server.run("sysctl net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth1.rp_filter=0")
    await_path(server, client, [SERVER])
    return server, client


@pytest.mark.parametrize("upper, driver", [
    (MACVLAN, "socket"), pytest.param(BRIDGE, "socket", marks=LONG),
    pytest.param(MACVLAN, "af_packet", marks=LONG),
    pytest.param(STACKED, "socket", marks=LONG), pytest.param(BRIDGE, "af_packet", marks=LONG),
    pytest.param(STACKED, "af_xdp", marks=LONG)], ids=[
        "macvlan", "bridge", "macvlan-af_packet", "stacked", "bridge-af_packet", "stacked-af_xdp"])
def test_the_address_is_on_an_interface_above(machine, upper, driver):
    server, client = with_address_above(machine, upper)
    with server.daemon(f"--iface eth0 --driver {driver}"), client.daemon():
        works(server, client)
        works(client, server, CLIENT)
        [device] = server.stat()["devices"]
        assert (device["interface"], device["gids"][0]["interface"]) == ("eth0", "upper")
        assert "PROBLEM" not in server.run("spindrift doctor")


@pytest.mark.parametrize("placement", [pytest.param("", marks=LONG), "--in-process"])
def test_run_finds_the_address_above(machine, placement):
    server, client = with_address_above(machine, MACVLAN)
    server = Host(machine.shell, [*server.prefix, "env", "SPINDRIFT_RUN_DIR=run"])
    server.launcher = f"spindrift run --iface eth0 {placement} --"
    with client.daemon():
        works(client, server, CLIENT)


def test_an_interface_above_is_left_alone_if_the_named_one_has_an_address(machine):
    server, client = neighbours(machine)
    server.script(MACVLAN)
    server.attach("upper", 2, 1)
    other = Host(machine.shell, [*server.prefix, "env", "SPINDRIFT_RUN_DIR=run"])
    with server.daemon() as daemon:
        for output in (daemon.log(), server.run("spindrift doctor")):
            assert re.search(r"(?s)does not have 198.18.2.1 on upper.*--iface upper", output)
        with other.daemon("--iface upper"):
            assert other.stat()["devices"][0]["address"] == address(4, 2, 1)


@LONG
def test_two_members_of_a_bridge_do_not_both_get_its_address(machine):
    server, client = with_address_above(machine, BRIDGE)
    server.wire("eth1", client, "eth1")
    server.run("ip link set eth1 up master upper")
    client.run("ip link set eth1 up")
    with server.daemon("--iface eth0 --iface eth1"), client.daemon():
        assert [each["address"] == SERVER for each in server.stat()["devices"]] == [True, False]
        works(server, client)


@pytest.mark.parametrize("named", ["eth0", pytest.param("lo", marks=LONG)])
def test_the_address_is_on_lo(machine, named):
    server, client = neighbours(machine)
    server.script(f"""ip address flush dev eth0 scope global; ip address add {SERVER}/32 dev lo
                      ip route add {CLIENT} dev eth0""")
    with server.daemon(f"--iface {named}"), client.daemon():
        works(client, server, CLIENT)


@LONG
def test_an_address_that_is_not_above_is_named(machine):
    server, client = neighbours(machine)
    server.script(f"{MACVLAN}; ip link set upper up")
    with server.daemon("--iface upper") as daemon:
        doctor = machine.shell.finish(server.start("spindrift doctor 198.18.1.2"), status=1).stdout
        for output in (daemon.log(), doctor):
            assert re.search(rf"(?s)upper has .*, and {SERVER} is on eth0.*--iface eth0", output)


@pytest.mark.parametrize("named, driver", [
    ("upper", "socket"), ("upper", "af_packet"), pytest.param("eth0", "af_packet", marks=LONG),
    pytest.param("eth0", "af_xdp", marks=LONG)])
def test_arp_is_answered_by_the_interface_below(machine, named, driver):
    server, client = with_address_above(machine, MACVLAN)
    client.run(f"ip neighbour replace {SERVER} dev eth0 lladdr {mac_of(server, 'eth0')}")
    with server.daemon(f"--iface {named} --driver {driver}"), client.daemon():
        works(server, client)
        assert server.counter("rx_packets") <= client.counter("tx_packets")


def test_arp_that_would_pass_a_port_of_dpdk_s_by_is_named(machine):
    server, _ = two_nics_on_one_subnet(machine)
    server.run("ip address flush dev eth1")
    settings = f'[[device]]\ndpdk = "net_af_packet0,iface=eth1"\naddresses = ["{SERVER}/24"]'
    with server.configured(settings) as daemon:
        for output in (daemon.log(), server.run("spindrift doctor")):
            assert re.search(r"(?s)ARP .* answered by eth0.*arp_ignore=1", output)
        server.run("sysctl net.ipv4.conf.all.arp_ignore=1")
        assert "ARP" not in server.run("spindrift doctor")


@pytest.mark.parametrize("driver", ["socket", pytest.param("af_packet", marks=LONG),
                                    pytest.param("af_xdp", marks=LONG)])
def test_two_nics_on_one_subnet_with_an_engine_each(machine, driver):
    server, client = two_nics_on_one_subnet(machine)
    client.run(f"ip neighbour replace {SERVER} dev eth0 lladdr {mac_of(server, 'eth0')}")
    other = Host(machine.shell, [*server.prefix, "env", "SPINDRIFT_RUN_DIR=run"])
    with server.daemon(f"--iface eth1 --driver {driver}"), other.daemon(), client.daemon():
        works(server, client)
        works(client, server, CLIENT)
        assert other.counter("rx_packets") == 0
        works(other, client, address(4, 1, 3))


@LONG
def test_a_strict_reverse_path_filter_is_named(machine):
    server, client = two_nics_on_one_subnet(machine)
    server.run("sysctl net.ipv4.conf.eth1.rp_filter=1")
    with server.daemon("--iface eth1"), client.daemon():
        assert re.search(r"rp_filter drops .* leads through eth0\n.*eth1.rp_filter=2",
                         server.run(f"spindrift doctor {CLIENT}", status=1))
        server.run("sysctl net.ipv4.conf.eth1.rp_filter=2")
        works(client, server, CLIENT)


@LONG
def test_a_route_through_another_interface_is_named_and_not_taken(machine):
    server, client = neighbours(machine)
    server.wire("eth1", client, "eth1")
    server.attach("eth1", 2, 1)
    client.attach("eth1", 2, 2)
    cause = r"(?s)leads through eth1, and not through eth0.*--iface eth1"
    failed = client.start("spindrift run --iface eth0 -- rping -c -C 1 -a 198.18.2.1")
    assert re.search(cause, failed.communicate()[1]) and failed.returncode != 0
    with client.daemon() as daemon:
        assert re.search(cause, client.run("spindrift doctor 198.18.2.1", status=1))
        assert re.search(cause, daemon.log())


@pytest.mark.parametrize("driver", ["socket", "af_packet", pytest.param("af_xdp", marks=LONG)])
def test_an_interface_is_deleted_and_made_again(machine, driver):
    server, client = neighbours(machine)
    with server.daemon(f"--iface eth0 --cores 2 --driver {driver}") as daemon, client.daemon():
        works(server, client)
        server.run("ip link delete eth0")
        await_state("down", server, client)
        for output in (daemon.log(), server.run("spindrift doctor", status=1)):
            assert re.search(r"(?s)eth0 has gone.*an interface of that name", output)
        plug_in(server, client, 3000)
        await_state("up", server, client)
        works(server, client)
        assert server.stat()["devices"][0]["mtu"] == 2048
        assert "eth0 is held by process" in server.run(
            "env SPINDRIFT_RUN_DIR=run spindrift daemon --iface eth0", status=1)


@pytest.mark.parametrize("driver", [pytest.param("socket", marks=LONG), "af_packet"])
def test_an_interface_leaves_and_returns_while_the_engine_is_stopped(machine, driver):
    server, client = neighbours(machine)
    away = machine.namespace()
    with server.daemon(f"--iface eth0 --driver {driver}") as daemon, client.daemon():
        server.script(f"kill -STOP {daemon.pid}; ip link set eth0 netns {away.pid}")
        away.run(f"ip link set eth0 netns {server.pid}")
        server.attach("eth0", 1, 1)
        server.script(f"kill -CONT {daemon.pid}")
        await_state("up", server, client)
        works(server, client)


@LONG
def test_a_renamed_interface_stays_until_another_gets_the_name(machine):
    server, client = neighbours(machine)
    name = "an-alternative-name-that-is-long"
    server.run(f"ip link property add dev eth0 altname {name}")
    with server.daemon(f"--iface {name}"), client.daemon():
        server.script("ip link set eth0 down; ip link set eth0 name old; ip link set old up")
        await_state("up", server, client)
        works(server, client)
        assert server.stat()["devices"][0]["interface"] == "old"
        server.run("ip link delete old")
        plug_in(server, client)
        assert "has gone" in server.run("spindrift doctor", status=1)
        server.run(f"ip link property add dev eth0 altname {name}")
        await_state("up", server, client)
        works(server, client)


@LONG
def test_commands_go_on_sharing_an_engine_whose_interface_came_back(machine):
    server, client = neighbours(machine)
    server.launcher = "spindrift run --iface eth0 --"
    holder = server.start(f"{server.launcher} sh -c 'echo; cat'")
    assert holder.stdout.readline() == "\n", holder.stderr.read()
    server.run("ip link delete eth0")
    plug_in(server, client)
    await_state("up", server)
    with client.daemon():
        works(server, client)
    machine.shell.finish(holder)


@LONG
@pytest.mark.parametrize("driver", ["socket", "af_packet"])
def test_an_engine_in_process_outlasts_its_interface(machine, driver):
    server, client = neighbours(machine)
    user = Host(machine.shell, [*server.prefix, "env", "SPINDRIFT_RUN_DIR=run"])
    listener = user.start(
        f"spindrift run --iface eth0 --driver {driver} --in-process -- rping -s -V -C 3")
    eventually(lambda: server.run("ss -Huan sport = 4791") and user.has_cm_listener())
    server.run("ip link delete eth0")
    plug_in(server, client)
    with client.daemon():
        client.verbs(f"rping -c -V -C 3 -a {SERVER}")
    assert "eth0 has gone" in machine.shell.finish(listener).stderr


@LONG
def test_a_transfer_and_a_group_outlast_their_interface(machine):
    server, client = neighbours(machine)
    group = "239.1.2.3"
    with server.daemon(), client.daemon():
        member = server.start(f"{server.launcher} mckey -m {group} -C 5 -b {SERVER}")
        eventually(lambda: group in server.run("ip maddress show dev eth0"))
        with Transfer(server, client):
            server.run("ip link delete eth0")
            plug_in(server, client)
        eventually(lambda: group in server.run("ip maddress show dev eth0"))
        client.verbs(f"mckey -m {group} -C 5 -s -b {CLIENT}")
        assert "return status 0" in machine.shell.finish(member).stdout


@pytest.mark.parametrize("driver", ["socket", pytest.param("af_packet", marks=LONG)])
def test_hosts_whose_mtus_differ(machine, driver):
    wide, narrow = neighbours(machine, 9000)
    narrow.run("ip link set eth0 mtu 1500")
    options = f"--iface eth0 --driver {driver}"
    with wide.daemon(options), narrow.daemon(options):
        works(wide, narrow)
        works(narrow, wide, CLIENT)
        exchange(wide, narrow, "ib_write_bw -n 20", ENDS)
        for host, theirs in ((wide, 1024), (narrow, 4096)):
            assert re.search(rf"the port of \S+ has RoCE MTU {theirs}.*\n.*at most 1024",
                             host.run("spindrift doctor"))


@LONG
@pytest.mark.parametrize("is_sender_wider", [True, False], ids=["wide sender", "narrow sender"])
def test_queue_pairs_with_unequal_path_mtus_are_named(machine, is_sender_wider):
    server, client = neighbours(machine, 9000)
    (server if is_sender_wider else client).run("ip link set eth0 mtu 1500")
    mtus = (1024, 4096) if is_sender_wider else (4096, 1024)
    pingpong = "ibv_rc_pingpong -g 0 -e -s 16384 -m"
    with server.daemon(), client.daemon() as daemon:
        converse(server, f"{pingpong} {mtus[0]}", client, f"{pingpong} {mtus[1]} {SERVER}",
                 server.is_listening, status=1)
        eventually(lambda: "the same path_mtu, of at most 1024" in daemon.log())


@pytest.mark.parametrize("driver, gateway", [
    ("socket", False), pytest.param("af_packet", True, marks=LONG)])
def test_a_neighbour_that_does_not_exist(machine, driver, gateway):
    _, client = neighbours(machine)
    absent, peer = address(4, 1, 9), address(4, 7 if gateway else 1, 9)
    client.run(f"ip route add default via {absent}")
    client.run("sysctl net.ipv4.neigh.eth0.retrans_time_ms=100")
    cause = rf"{absent}{', the gateway.*' * gateway} answers nothing, not even ARP: .* no such"
    with client.daemon(f"--iface eth0 --driver {driver}") as daemon:
        client.start(f"{client.launcher} rping -c -C 1 -a {peer}")
        eventually(lambda: re.search(cause, daemon.log()))
        assert re.search(cause, client.run(f"spindrift doctor {peer}", status=1))


@LONG
def test_run_names_a_neighbour_that_its_command_has_given_up_on(machine):
    _, client = neighbours(machine)
    client.run("sysctl net.ipv4.neigh.eth0.retrans_time_ms=60000")
    failed = client.start("spindrift run --iface eth0 -- timeout 3 rping -c -a 198.18.1.9")
    assert "198.18.1.9 answers nothing, not even ARP" in failed.communicate()[1]


@LONG
@pytest.mark.parametrize("place, rule, cause", [
    ("here", "drop", "this host's firewall does not let"),
    ("there", "reject with icmpx admin-prohibited", f"firewall .* at {SERVER} rejects")],
    ids=["here", "there"])
def test_doctor_tells_firewalls_apart(machine, place, rule, cause):
    server, client = neighbours(machine)
    host, hook = (client, "output") if place == "here" else (server, "input")
    host.nft(f"table inet f {{ chain c {{ type filter hook {hook} priority 0; "
             f"udp dport 4791 {rule}; }}; }}")
    with server.daemon(), client.daemon():
        assert re.search(cause, client.run(f"spindrift doctor {SERVER}", status=1))


@LONG
def test_doctor_says_why_a_link_is_down(machine):
    server, client = neighbours(machine)
    with server.daemon():
        for host, change, cause in ((server, "mtu 300", "has MTU 300, and RoCE needs 368"),
                                    (client, "down", "has no carrier"),
                                    (server, "down", "is set down")):
            host.run(f"ip link set eth0 {change}")
            await_state("down", server)
            output = server.run(f"spindrift doctor {CLIENT}", status=1)
            assert f"eth0 {cause}" in output and output.count("PROBLEM") == 1


def test_a_device_on_a_tunnel_takes_nothing_from_other_interfaces(machine):
    host, outsider = neighbours(machine)
    host.script(f"""ip tuntap add wg0 mode tun; ip address add {address(4, 2, 1)}/24 dev wg0
                    ip link set wg0 up""")
    outsider.route(1, 1)
    _, log = host.watch("spindrift daemon --iface wg0")
    eventually(lambda: "ready in" in log())
    assert "Connection refused" in outsider.run(
        f"bash -c 'exec 3<>/dev/udp/{address(4, 2, 1)}/4791; echo >&3; read -t 20 <&3'", status=1)
