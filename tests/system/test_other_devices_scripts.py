"""What scripts that were written for Soft-RoCE or ConnectX count on."""

import re

import pytest
from harness import AS_NOBODY, await_server, eventually
from hosts import Host, address, converse, neighbours, routed, rping

USUAL = ("0", "1", "3")


def gids(output):
    return dict(re.findall(r"GID\[ *(\d+)\]:\s+(?:::ffff:)?([^,]+),", output))


@pytest.mark.parametrize("launcher", ["lab", "lab --in-process", "run"])
def test_the_usual_gid_indexes_all_work(shell, launcher):
    shell.share_run_directory()

    def run(command):
        return shell.run("spindrift", *launcher.split(), "--", *command.split()).stdout

    assert gids(run("ibv_devinfo -v -d spindrift0")) == dict.fromkeys(USUAL, "127.0.0.1")
    assert "10 iters" in run("pair ibv_rc_pingpong -n 10 -g 1")
    assert "10 iters" in run("pair ibv_ud_pingpong -n 10 -g 3")


def test_the_usual_gid_indexes_follow_the_first_address(machine):
    host, peer = neighbours(machine)
    first, second = address(4, 1, 1), address(4, 7, 1)

    def await_first(wanted):
        def table():
            found = gids(host.verbs("ibv_devinfo -v"))
            return all(found.get(index) == wanted for index in USUAL) and found
        return eventually(table)

    with host.daemon(), peer.daemon():
        host.run(f"ip address add {second}/24 dev eth0")
        host.gid_index(second)
        table = await_first(first)
        assert len(set(table.values())) == len(table) - 2 == 4 and table["2"] == address(6, 1, 1)
        # The server answers each datagram by ibv_create_ah_from_wc.
        output = converse(host, "udaddy", peer, f"udaddy -s {first}", host.has_cm_listener)
        assert output.count("return status 0") == 2
        assert "10 iters" in converse(host, "ibv_rc_pingpong -n 10 -g 3", peer,
                                      f"ibv_rc_pingpong -n 10 -g 1 {first}", host.is_listening)
        host.run(f"ip address del {first}/24 dev eth0")
        assert await_first(second)["2"] == address(6, 1, 1)
        host.run(f"ip address del {second}/24 dev eth0")
        await_first(address(6, 1, 1))


def test_perftest_connects_though_its_server_listens_late(shell):
    """Its server listens anew after it has told the client to go on. Each of its requests to the
    engine is held up here."""
    shell.share_run_directory()
    lab = shell.hold("lab")
    perftest = ["ib_write_bw", "-R", "-F", "-n", "10"]
    server = shell.start("spindrift", "run", "--", "strace", "-o", "/dev/null", "--trace=sendmsg",
                         "--inject=sendmsg:delay_enter=5000", *perftest)
    await_server(server, lambda: shell.stat()["cm"]["listeners"])
    output = shell.run("spindrift", "run", "--", *perftest, "127.0.0.1").stdout
    assert re.search(r"65536\s+10\s", output)
    shell.finish(server)
    shell.finish(lab)


def fail_to_resolve(host, peers):
    """rping gives rdma_resolve_addr two seconds."""
    clients = [host.start(f"{host.launcher} rping -c -a {peer}") for peer in peers]
    for peer, client in zip(peers, clients):
        output = host.shell.finish(client, status=255, timeout=30).stderr
        assert "RDMA_CM_EVENT_ADDR_ERROR, error -110" in output
        assert f"nothing answers ARP or neighbour discovery for {peer} " in output


@pytest.mark.parametrize("way", ["unprivileged", *(
    pytest.param(driver, marks=pytest.mark.long) for driver in ("socket", "af_packet", "af_xdp"))])
def test_a_neighbour_that_does_not_exist_is_an_address_error(machine, way):
    peer, host = neighbours(machine)
    if way == "unprivileged":
        host = Host(host.shell, [*host.prefix, *AS_NOBODY, "--inh-caps=-all"])
        host.launcher = "spindrift run --iface eth0 --"
    else:
        host.daemon(f"--iface eth0 --driver {way}")
    fail_to_resolve(host, [address(4, 1, 9), address(6, 1, 9)])
    with peer.daemon():
        for family in (4, 6):
            rping(peer, host, address(family, 1, 1), count=3)


@pytest.mark.long
def test_a_host_that_comes_in_time_is_reached_and_its_engine_may_come_later(machine):
    server, client = neighbours(machine)
    late = address(4, 1, 9)
    with client.daemon():
        process = client.start(f"{client.launcher} rping -c -C 3 -a {late}")
        eventually(lambda: "INCOMPLETE" in client.run(f"ip neighbour show {late}"))
        server.run(f"ip address add {late}/24 dev eth0")
        server.nft("table inet t { chain c { type filter hook input priority 0; "
                   "udp dport 4791 drop; }; }")
        eventually(lambda: client.stat()["cm"]["resent"] > 3)
        with server.daemon():
            listener = server.start(f"{server.launcher} rping -s -C 3")
            eventually(server.has_cm_listener)
            server.nft("flush ruleset")
            machine.shell.finish(process)
            machine.shell.finish(listener)


@pytest.mark.long
def test_only_the_next_hop_has_to_answer_and_only_where_there_is_arp(machine):
    server, client, router = routed(machine)
    with server.daemon(), client.daemon():
        rping(server, client, address(4, 1, 1), count=3)
        client.run(f"ip route replace default via {address(4, 2, 8)}")
        fail_to_resolve(client, [address(4, 1, 1)])
        # A link without ARP sends every frame to its own MAC address.
        mac = re.search(r"ether (\S+)", client.run("ip link show eth0"))[1]
        router.run(f"ip link set to2 address {mac} arp off")
        client.run("ip link set eth0 arp off")
        rping(server, client, address(4, 1, 1), count=3)
