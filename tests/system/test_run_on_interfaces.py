"""`run --iface`, as a user with no privilege."""

import re
import sys

import pytest
from harness import AS_NOBODY, MPI_TRANSPORTS, assert_ranks_agree, eventually
from hosts import Host, address, converse, neighbours, rping

SERVER = address(4, 1, 1)
PLACEMENTS = pytest.mark.parametrize("placement", ["", "--in-process"],
                                     ids=["shared", "in-process"])
# The parent opens the device and ends, and its child lives on.
FORKER = """
import os, sys
from pyverbs.device import Context
context = Context(name="spindrift0")
if os.fork() == 0:
    print(flush=True)
    sys.stdin.read()
os._exit(0)
"""


def user_on(host, placement=""):
    """All hosts share /tmp, and so the user's default run directories."""
    prefix = [*host.prefix, *AS_NOBODY, "--inh-caps=-all", "--bounding-set=-all"]
    if placement:  # so that `stat` finds it
        prefix += ["env", f"SPINDRIFT_RUN_DIR=run{host.pid}"]
    user = Host(host.shell, prefix)
    user.launcher = f"spindrift run --iface eth0 {placement} --"
    return user


def hold(user, options):
    holder = user.start(f"spindrift run {options} -- sh -c 'echo; cat'")
    assert holder.stdout.readline() == "\n", holder.stderr.read()
    return holder


def ipv4_gids(output):
    return sorted(set(re.findall(r"GID\[.*ffff:([\d.]+)", output)))


@PLACEMENTS
def test_perftest_and_rping(machine, placement):
    hosts = neighbours(machine)
    server, client = (user_on(host, placement) for host in hosts)
    for operation in ("write", "read", "send"):
        program = f"ib_{operation}_bw -F -n 200"
        output = converse(server, program, client, f"{program} {SERVER}", server.is_listening)
        assert re.search(r"(?m)^ 65536\s+200\s", output) and "did not use" not in output
    holders = [hold(user, f"--iface eth0 {placement}") for user in (server, client)]
    for user in (server, client):
        user.launcher = "spindrift run --iface eth0 --"
    rping(server, client, SERVER)
    for user, holder in zip((server, client), holders):
        [device] = user.stat()["devices"]
        assert device["driver"] == "socket" and not device["sees_ipv4_identification"]
        assert device["counters"]["spray_sent"] > 2000
        machine.shell.finish(holder)


@PLACEMENTS
def test_roots_command_may_change_its_user(machine, placement):
    server, client = (Host(host.shell, host.prefix) for host in neighbours(machine))
    for host in (server, client):
        host.launcher = f"spindrift run --iface eth0 {placement} -- {' '.join(AS_NOBODY)}"
    program = "ib_write_bw -F -n 200"
    output = converse(server, program, client, f"{program} {SERVER}", server.is_listening)
    assert re.search(r"(?m)^ 65536\s+200\s", output) and "did not use" not in output


@pytest.mark.long
@PLACEMENTS
def test_an_mpi_job(machine, installed, placement):
    hosts = neighbours(machine)
    first, second = (user_on(host, placement) for host in hosts)
    # The user cannot enter the other host, so a shell that is already there stands in for sshd.
    first.run("mkfifo commands")
    second.start("sh -c 'sh <commands'")
    ssh = machine.shell.directory / "remote-shell"
    ssh.write_text('#!/bin/sh\nshift\necho "$*" >commands\n')
    ssh.chmod(0o755)
    output = first.run(
        f"mpirun --host localhost,{address(4, 1, 2)} --bind-to none --mca plm_rsh_agent {ssh} "
        f"--mca btl self {MPI_TRANSPORTS['ucx']} {installed}/{first.launcher} "
        f"{installed}/mpi-collectives")
    # A rank that left its device unused would add a line.
    assert_ranks_agree(output, 2, has_remote_shell=True)


def test_commands_share_an_engine_only_if_it_is_on_their_interface(machine):
    host, peer = neighbours(machine)
    user, neighbour = user_on(host), user_on(peer)
    loopback = hold(user, "")
    holder = hold(user, "--iface eth0")
    assert ipv4_gids(user.verbs("ibv_devinfo -v")) == [SERVER]
    assert ipv4_gids(neighbour.verbs("ibv_devinfo -v")) == [address(4, 1, 2)]
    assert "with the driver socket" in user.run(
        "spindrift run --iface eth0 --driver af_packet -- true", status=1)
    assert "eth0 is held by process" in host.run("spindrift run --iface eth0 -- true", status=1)
    assert "does not serve eth0" in user.run(
        "spindrift lab -- spindrift run --iface eth0 -- true", status=1)
    assert "does not serve eth0" in user.run(
        "spindrift lab --in-process -- spindrift run --iface eth0 -- true", status=1)
    directory = user.verbs("printenv SPINDRIFT_RUN_DIR").split()[0]
    assert "does not serve eth0" in neighbour.run(
        f"env SPINDRIFT_RUN_DIR={directory} {neighbour.launcher} true", status=1)
    machine.shell.finish(loopback)
    assert user.stat()["devices"][0]["interface"] == "eth0"
    machine.shell.finish(holder)
    user.run(f"test -e {directory}", status=1)

    host.wire("eth1", peer, "eth1")
    assert "eth1 (socket, 1 core): down" in user.run("spindrift run --iface eth1 -- true")
    host.attach("eth1", 2, 1)
    peer.attach("eth1", 2, 2)
    with host.daemon("--iface eth1"):
        assert ipv4_gids(user.verbs("ibv_devinfo -v")) == [SERVER]
    with host.daemon("--iface eth1 --iface eth0"):
        assert "eth0 is spindrift1" in user.verbs("ibv_devinfo")


def test_an_application_keeps_half_of_its_descriptors(machine):
    hosts = neighbours(machine)
    server, client = (user_on(host, "--in-process") for host in hosts)
    program = "ib_write_bw -F -D 600"
    with hosts[0].daemon():
        hosts[0].start(f"spindrift run -- {program}")
        eventually(server.is_listening)
        sender = client.start(f"{client.launcher} prlimit --nofile=150 {program} {SERVER}")
        eventually(lambda: hosts[0].counter("rx_write_requests") > 1000)
        descriptors = re.findall(r"fd=(\d+)", hosts[1].run("ss -Huanp sport gt 60000"))
        assert len(descriptors) > 4 and max(map(int, descriptors)) <= 75
        assert hosts[0].counter("rx_icrc_errors") == 0
        sender.terminate()


def test_a_forked_child_does_not_keep_the_port(machine):
    host, _ = neighbours(machine)
    user = user_on(host, "--in-process")
    (machine.shell.directory / "fork.py").write_text(FORKER)
    output = user.verbs(f"bash -c 'mkfifo wait; {sys.executable} fork.py <>wait; ibv_devinfo'")
    assert "PORT_ACTIVE" in output
