"""What one user of a daemon can learn of the others, and of its tenants."""

import json
import re
import shlex

import pytest
from harness import NOBODY, eventually
from hosts import Host, address
from test_monitoring import fetch, rows
from test_tenants import BLUE, GREEN, OTHER_USER, PEER, landlord_and_peer, serve

SECOND_PEER = address(4, 1, 3)
ALICE, BOB, STRANGER = 5001, 5002, 5003
VIEWS = ["", "--by device", "--by tenant", "--by qp", "--by peer", "--by path"]
OF_TENANTS = f"blue|green|{BLUE}|{GREEN}"
TENANTS = "/run/spindrift/tenants"
TELEMETRY = """import socket
socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect(
    "/run/spindrift/spindrift-sysfs/dpdk/rte/dpdk_telemetry.v2")"""


def user_on(host, user, tenant=None):
    variables = ["env", f"SPINDRIFT_RUN_DIR={TENANTS}/{tenant}"] if tenant else []
    group = OTHER_USER if tenant == "green" else user
    return Host(host.shell, [*host.prefix, *variables, "setpriv", f"--reuid={user}",
                             f"--regid={group}", "--clear-groups"])


def talk(user, peer, to, port):
    """Starts endless traffic, and returns the id of the user's process."""
    peer.start(f"spindrift run -- rping -s -a {to} -p {port}")
    eventually(lambda: peer.stat()["cm"]["listeners"] == port)
    user.start(f"spindrift run -- rping -c -a {to} -p {port}")
    [row] = eventually(lambda: [row for row in rows(user.run, "qp") if row["rx_packets"] > 10])
    return row["pid"]


def keys_of(stats):
    return [sorted(each) for each in (stats, stats["cm"], stats["devices"][0], stats["clients"][0])]


@pytest.mark.parametrize("tenant", [None, "green"])
def test_a_user_sees_the_totals_and_only_its_own_queue_pairs(machine, tenant):
    host, peer = landlord_and_peer(machine)
    peer.run(f"ip address add {SECOND_PEER}/24 dev eth0")
    with serve(host), peer.daemon():
        alice, bob, stranger = (user_on(host, user, tenant) for user in (ALICE, BOB, STRANGER))
        pids = [talk(alice, peer, PEER, 1), talk(bob, peer, SECOND_PEER, 2)]
        for user, pid, to in zip((alice, bob), pids, (PEER, SECOND_PEER)):
            stats = user.stat()
            assert [client["pid"] for client in stats["clients"]] == [pid]
            assert sum(stats["clients_opened"].values()) == 1
            assert keys_of(stats) == keys_of(host.stat())
            for view in ("qp", "peer", "path"):
                assert {row["peer"] for row in rows(user.run, view)} == {to}
        assert {row["pid"] for row in rows(host.run, "qp")} == set(pids)
        assert {row["peer"] for row in rows(host.run, "peer")} == {PEER, SECOND_PEER}

        [device] = stranger.stat()["devices"]
        assert device["counters"]["rx_send_requests"] > 0
        outputs = [stranger.run(f"spindrift stat {view} {form}")
                   for view in VIEWS for form in ("", "--json")]
        for output in [*outputs, stranger.run("spindrift doctor")]:
            assert not re.search(rf"rping|{PEER}\b|{SECOND_PEER}\b|process \d|\"pid\"", output)


def test_no_outlet_shows_a_tenant_to_other_users(machine):
    host, peer = landlord_and_peer(machine)
    with serve(host, "metrics = 9479"), peer.daemon():
        blue, green = user_on(host, NOBODY, "blue"), user_on(host, ALICE, "green")
        talk(blue, peer, PEER, 1)
        stranger = user_on(host, STRANGER)
        commands = [f"spindrift stat {view} {form}" for form in ("", "--json")
                    for view in (*VIEWS, "--interval 10ms --duration 100ms")]
        for command in (*commands, "spindrift doctor"):
            assert not re.search(OF_TENANTS + "|rping", stranger.run(command)), command
        for command in ("stat", "stat --interval 1ms", "doctor"):
            assert stranger.run(f"spindrift {command} --device blue", status=2).endswith(
                "expected spindrift0\n")
        samples = host.run("spindrift stat --interval 10ms --duration 1s --json").splitlines()
        assert "blue" in {json.loads(line).get("device") for line in samples}

        assert "Permission denied" in stranger.run(f"ls {TENANTS}", status=2)
        for name, owner, other in (("blue", blue, green), ("green", green, blue)):
            gid = f"cat {TENANTS}/{name}/spindrift-sysfs/class/infiniband/{name}/ports/1/gids/0"
            assert "ffff" in owner.run(gid)
            owner.run(f"touch {TENANTS}/{name}/spindrift-sysfs/planted", status=1)
            for user in (stranger, other):
                assert "Permission denied" in user.run(gid, status=1)
        assert not stranger.run(shlex.join([
            "grep", "-rsE", OF_TENANTS, "/run/spindrift"]), status=2)
        telemetry = shlex.join(["/usr/bin/python3", "-c", TELEMETRY])
        host.run(telemetry)
        assert "PermissionError" in stranger.run(telemetry, status=1)


@pytest.mark.parametrize("listener, visited, is_public", [
    ("127.0.0.1", "127.0.0.1", False), ("[::1]", "[::1]", False), ("[::]", "127.0.0.1", True)])
def test_prometheus_on_loopback_shows_tenants_only_to_the_operator(machine, listener, visited,
                                                                   is_public):
    host, _ = landlord_and_peer(machine)
    with serve(host, f'metrics = "{listener}:9479"'):
        for viewer, sees_tenants in ((host, True), (user_on(host, STRANGER), is_public)):
            names = set(re.findall(r'device="(\w+)"',
                                   fetch(viewer, f"http://{visited}:9479/metrics")))
            assert names == {"spindrift0", *(["blue", "green"] if sees_tenants else [])}
