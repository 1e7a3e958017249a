"""Checked traffic goes on, or ends cleanly, whatever happens to its neighbours and its engine."""

import os
import shlex
import signal
import subprocess

import pytest
from harness import ROOT, TIMEOUT, assert_passed, eventually, is_running, total
from hosts import neighbours

KINDS = ["rc-polling", "rc-blocking", "srd-polling", "srd-blocking"]


def expect(clients, word):
    for client in clients:
        line = client.stdout.readline()
        while line.startswith(("Filters", "Randomness")):
            line = client.stdout.readline()
        assert line == word + "\n", line + "".join(client.communicate(timeout=TIMEOUT))


def tell(clients):
    for client in clients:
        client.stdin.write("\n")
        client.stdin.flush()


def start_clients(shell, kinds):
    """Not through `run`, whose status would be 1 once it had lost an engine."""
    variables = shell.run("spindrift", "env").stdout.splitlines()
    return [shell.start("env", *variables, "extension-tests", kind) for kind in kinds]


def kill_labs_under(shell, kinds, lab_options, rounds, before, after):
    """The same clients use one lab after another, and say those words around each kill."""
    shell.share_run_directory()
    clients = []
    for _ in range(rounds):
        lab = shell.hold("lab", *lab_options)
        tell(clients)
        clients = clients or start_clients(shell, kinds)
        expect(clients, before)
        engine = shell.stat()["engine_pid"]
        os.kill(engine, signal.SIGKILL)
        expect(clients, after)
        eventually(lambda: not is_running(engine))
        shell.finish(lab, 1)
    for client in clients:
        assert_passed(shell.finish(client).stdout)


def test_clients_outlive_their_engine_wherever_it_is_killed(shell):
    kill_labs_under(shell, KINDS, ["--loss", "1%"], rounds=12, before="flowing", after="lost")


def test_clients_of_a_daemon_see_it_paused_stopped_killed_and_started_again(machine):
    host, _ = neighbours(machine)
    clients = []
    for ending in (signal.SIGTERM, signal.SIGKILL, signal.SIGTERM):
        daemon = host.daemon("--iface eth0 --cores 2")
        tell(clients)
        variables = shlex.join(host.run("spindrift env").splitlines())
        clients = clients or [host.start(f"env {variables} extension-tests {kind}")
                              for kind in KINDS]
        os.kill(daemon.pid, signal.SIGSTOP)
        host.run("ip link show")  # which takes a while
        os.kill(daemon.pid, signal.SIGCONT)
        expect(clients, "flowing")
        os.kill(daemon.pid, ending)
        expect(clients, "lost")
        daemon.process.wait(timeout=TIMEOUT)
    for client in clients:
        assert_passed(machine.shell.finish(client).stdout)


def test_rdma_cm_programs_hear_of_removal_once_and_reach_the_next_engine(shell):
    kill_labs_under(shell, ["cm-polling", "cm-blocking"], [], rounds=3,
                    before="connected", after="removed")


def test_an_rdma_cm_program_ends_when_its_engine_is_killed(shell):
    shell.share_run_directory()
    shell.hold("lab")
    variables = shell.run("spindrift", "env").stdout.splitlines()
    server = shell.start("env", *variables, "rping", "-s")
    eventually(lambda: shell.stat()["cm"]["listeners"])
    os.kill(shell.stat()["engine_pid"], signal.SIGKILL)
    assert "device removal" in server.communicate(timeout=TIMEOUT)[1]


def test_a_misbehaving_client_harms_only_itself(shell, any_user):
    shell.share_run_directory()
    lab = shell.hold("lab")
    bystanders = start_clients(shell, KINDS)
    expect(bystanders, "flowing")
    assert_passed(shell.run("spindrift", "run", "--", "extension-tests", "[misbehaviour]").stdout)
    goal = total(shell.stat(), "rx_write_requests") + 1000
    eventually(lambda: total(shell.stat(), "rx_write_requests") > goal)
    for client in bystanders:
        output = shell.finish(client).stdout
        assert_passed(output)
        assert "lost" not in output
    eventually(lambda: not shell.stat()["clients"])
    shell.finish(lab)


@pytest.mark.long
def test_a_short_soak():
    subprocess.run([ROOT / "tools/soak", "--minutes=1", "--seeds=200", "--first-seed=1"],
                   check=True, timeout=3 * TIMEOUT)
