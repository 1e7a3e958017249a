"""`--require-traffic` fails a command whose bytes went round its devices."""

import re

import pytest
from harness import await_server, eventually
from hosts import address, neighbours

LAUNCHERS = {"lab": "lab --loss 2%", "plain": "lab --loss 1% --transport plain", "run": "run",
             "in-process": "lab --in-process --loss 2%"}
TOO_MUCH = "--require-traffic 1G"


def carried(stderr):
    [count] = re.findall(r"--require-traffic: .* carried (\d+) bytes of payload; expected", stderr)
    return int(count)


def run(shell, options, script, status):
    shell.share_run_directory()
    return shell.run("spindrift", *options.split(), "--", "sh", "-c", script, status=status)


@pytest.mark.parametrize("launcher", LAUNCHERS.values(), ids=LAUNCHERS)
def test_each_byte_counts_once(shell, launcher):
    pingpong = "pair ibv_rc_pingpong -g 0 -n 20 -s 10000"
    assert not run(shell, f"{launcher} --require-traffic 400000", pingpong, 0).stderr
    assert carried(run(shell, f"{launcher} --require-traffic 400001", pingpong, 1).stderr) == 400000


@pytest.mark.parametrize("program, payload", [
    ("ibv_ud_pingpong -g 0 -n 20 -s 100", 4000), ("ibv_xsrq_pingpong -g 0 -n 20 -s 100", 4000),
    ("ib_read_bw -F -n 20 -s 10000", 200000), ("ib_atomic_bw -F -n 20", 160),
    ("ib_write_bw -F -n 20 -s 8 -I 8", 160), ("ib_read_bw -F -c SRD -n 20 -s 10000", 200000),
    ("ibv_devinfo", 0)])
def test_every_kind_of_message_counts(shell, program, payload):
    script = f"pair {program}" if payload else program
    assert carried(run(shell, f"lab {'--efa' * ('SRD' in program)} {TOO_MUCH}", script, 1).stderr
                   ) == payload


def test_a_failure_keeps_its_own_status(shell):
    assert "--require-traffic" not in run(shell, f"lab {TOO_MUCH}", "exit 7", 7).stderr


@pytest.mark.parametrize("launcher", ["run", "lab", "lab --in-process"])
def test_a_server_that_stays_behind_counts(shell, launcher):
    """Its client is killed, and so closes nothing."""
    done = run(shell, f"{launcher} {TOO_MUCH}", f"""
        setsid ib_write_bw -F -p 17001 -s 1024 --run_infinitely </dev/null >/dev/null 2>&1 &
        echo $! >server; until ss -Hltn 'sport = 17001' | grep -q .; do sleep 0.01; done
        ib_write_bw -F -p 17001 -s 1024 --run_infinitely 127.0.0.1 \
            {'-d spindrift1' * ('lab' in launcher)} >/dev/null &
        until spindrift stat --json | jq -e '[.devices[].counters.rx_write_requests] | add > 1000'
        do :; done >/dev/null; kill -9 $!""", 1)
    shell.run("sh", "-c", "kill $(cat server) || true")
    assert carried(done.stderr) > 1000 * 1024
    eventually(lambda: not (shell.directory / "run/control").exists())


@pytest.mark.parametrize("launcher", ["run", "lab --in-process"])
def test_the_traffic_of_other_commands_does_not_count(shell, launcher):
    shell.share_run_directory()
    held = shell.hold(*launcher.split())
    second_device = "SPINDRIFT_LAB_IP1=127.0.0.2" * ("lab" in launcher)
    run(shell, "run --require-traffic 1M", f"{second_device} pair ibv_rc_pingpong -g 0 -n 200", 0)
    assert carried(run(shell, "run --require-traffic 1", "ibv_devinfo", 1).stderr) == 0
    shell.finish(held)


@pytest.mark.parametrize("placement", ["", "--in-process"], ids=["shared", "in-process"])
@pytest.mark.parametrize("program, payload", [("ib_write_bw -F -n 20 -s 10000", 200000),
                                              ("ibv_rc_pingpong -g 0 -n 20 -s 10000", 400000)])
def test_both_hosts_count_what_has_passed_between_them(machine, placement, program, payload):
    server, client = neighbours(machine)
    command = f"spindrift run --iface eth0 {placement} {TOO_MUCH} -- {program}"
    serving = server.start(command)
    await_server(serving, server.is_listening)
    for process in (client.start(f"{command} {address(4, 1, 1)}"), serving):
        assert carried(machine.shell.finish(process, status=1).stderr) == payload
