"""`doctor` names the cause of each staged fault, and no other."""

import re
import shlex

import pytest
from harness import AS_NOBODY
from hosts import address, neighbours, routed

PEER = address(4, 1, 1)


def problem(host, arguments="", prefix=""):
    """The only one, with its fix."""
    output = host.run(f"{prefix} spindrift doctor {arguments}", status=1)
    [found] = re.findall(r"(?m)^PROBLEM +(.*\n +Fix: .+)", output)
    assert output.count("PROBLEM") == 1
    return found


def paths_in(output):
    return re.findall(r"(?m)^ *(\d{5}|all 64|other \d+) +[\d.]+ .s +[\d.]+ .s +(\d+)% +(\d+)$",
                      output)


@pytest.mark.parametrize("family", [4, 6])
def test_a_healthy_pair(machine, family):
    server, client, _ = routed(machine)
    with server.daemon("--iface eth0 --cores 2"), client.daemon():
        output = client.run(shlex.join([*AS_NOBODY, "spindrift", "doctor", address(family, 1, 1)]))
    assert {"rdma-core", "daemon", "permission", "hugepages", "cores", "binding", "MTU", "peer",
            "paths"} <= set(re.findall(r"(?m)^(?:ok|note) +(\S+)", output))
    assert re.search(r"note +MTU +spindrift0 has RoCE MTU 1024\n +Fix: .*4208", output)
    assert paths_in(output) == [("all 64", "0", "1136")]


def test_no_daemon_here_or_there(machine):
    server, client = neighbours(machine)
    assert re.match(r"daemon +no daemon answers(.|\n)*spindrift daemon", problem(client, PEER))
    with client.daemon():
        assert "no daemon runs there" in problem(client, PEER)
        assert "no device has a route" in problem(client, address(4, 7, 7))
        server.run("ip link set eth0 arp off")
        client.run("ip neighbour flush all")
        assert "answers nothing" in problem(client, PEER)


def test_no_permission(machine):
    host, _ = neighbours(machine)
    host.run("mkdir -m 750 /run/spindrift")
    with host.daemon():
        assert re.match(r"permission +user 65534 has no permission to use /run/spindrift",
                        problem(host, prefix=shlex.join(AS_NOBODY)))


@pytest.mark.parametrize("where, largest", [("hop", 2344), ("peer", 1504)])
def test_an_mtu_mismatch(machine, where, largest):
    server, client, router = routed(machine, 9000)
    if where == "hop":
        router.filter("meta length > 2345 drop")
    else:
        server.run("ip link set eth0 mtu 1500")  # a veth takes four more, for a VLAN tag
    with server.daemon(), client.daemon():
        found = problem(client, PEER)
    assert f"MTU mismatch: only packets of up to {largest} bytes" in found and "needs 4208" in found


def test_a_filtered_port(machine):
    server, client, router = routed(machine)
    router.filter("udp dport 4791 drop")
    with server.daemon(), client.daemon():
        assert "port 4791 is filtered" in problem(client, PEER)


def test_one_dead_path_among_lossy_ones(machine):
    server, client, router = routed(machine)
    router.filter("udp sport 64672 drop")
    router.filter("udp dport 4791 numgen inc mod 47 == 0 drop")
    with server.daemon(), client.daemon():
        output = client.run(f"spindrift doctor {PEER}", status=1)
    assert re.findall("PROBLEM +(.*)", output) == [
        "paths      1 of 64 are dead, there or back: source ports 64672"]
    *lossy, (others, loss, _) = paths_in(output)
    assert (others, loss) == (f"other {63 - len(lossy)}", "0") and lossy
    assert re.search(r"note +loss +\d\.\d%", output)


def test_a_configuration_that_this_host_cannot_serve(machine):
    host, _ = neighbours(machine)
    devices = "".join(f'[[device]]\ndpdk = "ffff:ff:{slot:02x}.0"\n' for slot in range(32))
    (machine.shell.directory / "big.toml").write_text(
        f"version = 1\ncpus = {list(range(1000, 1016))}\nhugepages = true\n{devices}")
    output = host.run("spindrift doctor --config big.toml", status=1)
    assert re.findall(r"PROBLEM +(\S+) .*\n +Fix: .+", output) == [
        "daemon", "hugepages", "cores", "binding"]


def test_a_libibverbs_that_is_not_supported(shell):
    shell.share_run_directory()
    shell.run("g++", "-shared", "-x", "c++", "/dev/null", "-o", "libibverbs.so.1.8.28.0")
    (shell.directory / "libibverbs.so.1").symlink_to("libibverbs.so.1.8.28.0")
    output = shell.run("env", "LD_LIBRARY_PATH=.", "spindrift", "doctor", status=1).stdout
    assert re.search(r"PROBLEM rdma-core +release 28.0 is not supported\n +Fix: use rdma-core",
                     output)
