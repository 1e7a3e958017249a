"""An ordinary user's programs, in a guest on an emulated card. 1% is lost to the peer outside."""

import re
import shlex
import signal

import pytest
from cards import DMA, await_line, tell
from harness import (MPI_TRANSPORTS, TIMEOUT, assert_passed, assert_ranks_agree, await_server,
                     eventually)

LONG = pytest.mark.long
BOTH_WAYS = ("host_fetched_bytes", "host_stored_bytes")


@pytest.fixture(params=["no key", "key", pytest.param("dma", marks=LONG)], scope="module")
def setting(request):
    return request.param


@pytest.fixture
def user(card_rig, setting):
    card_rig.configure(setting == "key", **{"blue": DMA} if setting == "dma" else {})
    yield card_rig.blue.user
    assert (card_rig.counters("blue")["handshakes"] > 0) == (setting == "key")


@pytest.mark.parametrize("program", [
    "ib_write_bw", *(pytest.param(name, marks=LONG) for name in (
        "ib_read_bw", "ib_send_bw", "ib_atomic_bw", "ib_write_bw -b", "ib_write_bw -R",
        "ib_send_bw --use-srq -q 4", "ib_write_lat", "ib_read_lat", "ib_send_lat",
        "ib_atomic_lat"))])
def test_perftest(card_rig, user, program):
    counter = f"rx_{program.split('_')[1]}_requests"
    before, dropped = card_rig.peer.counter(counter), card_rig.dropped()
    output = card_rig.converse(f"{program} -F -n 100", user)
    assert re.search(r"(?m)^ \d+\s+[124]00\s", output), output
    assert card_rig.peer.counter(counter) - before >= 100
    if "65536" in output:
        assert card_rig.dropped() > dropped


def test_rping(card_rig, user):
    card_rig.rping(user)


@LONG
def test_rping_with_its_server_in_the_guest(card_rig, user):
    options = f"-V -C 20 -S 30000 -a {card_rig.blue.address}"
    server, log = user.watch(f"{user.launcher} rping -s {options}")
    await_server(server, user.has_cm_listener, log)
    assert card_rig.peer.verbs(f"rping -c -v {options}").count("ping data") == 20
    card_rig.shell.finish(server)


@pytest.mark.parametrize("program", [
    "ibv_rc_pingpong -c -e", *(pytest.param(name, marks=LONG) for name in (
        "ibv_rc_pingpong -c", "ibv_srq_pingpong -c -q 4 -r 40", "ibv_xsrq_pingpong"))])
def test_pingpong(card_rig, user, program):
    last_words = "success" if "xsrq" in program else "50 iters in"
    assert card_rig.converse(f"{program} -g 0 -s 10000 -n 50", user).count(last_words) == 2


@LONG
@pytest.mark.parametrize("kind", ["ud", "uc"])
def test_unreliable_pingpong(card_rig, user, kind):
    """Nothing resends what these lose, and they would wait for it."""
    card_rig.rig.lose(0)
    try:
        output = card_rig.converse(f"ibv_{kind}_pingpong -g 0 -c -s 1000 -n 50", user)
    finally:
        card_rig.rig.lose(1)
    assert output.count("50 iters in") == 2


@LONG
@pytest.mark.parametrize("over", MPI_TRANSPORTS)
def test_an_mpi_job_has_a_rank_in_the_guest(card_rig, user, installed, over):
    ssh = card_rig.shell.directory / "remote-shell"
    ssh.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(map(str, user.prefix))} sh -c "$*"\n')
    ssh.chmod(0o755)
    before = card_rig.counters("blue")
    output = card_rig.peer.run(
        f"mpirun --allow-run-as-root --host localhost,{card_rig.blue.address} --bind-to none "
        f"--leave-session-attached --mca plm_rsh_agent {ssh} --mca btl self "
        f"{MPI_TRANSPORTS[over]} {installed}/spindrift run -- {installed}/mpi-collectives",
        timeout=3 * TIMEOUT)
    assert_ranks_agree(output, 2, has_remote_shell=True)
    after = card_rig.counters("blue")
    assert all(after[name] - before[name] > 16 << 20 for name in BOTH_WAYS)


@pytest.mark.parametrize("way", ["out", "in"])
def test_a_payload_byte_crosses_the_function_once(card, way):
    count, command = 300, "ib_write_bw -F -s 65536 -n 300"
    before, dropped = card.counters("blue"), card.dropped()
    if way == "out":
        card.converse(command, card.blue.user)
    else:
        server, log = card.blue.user.watch(f"spindrift run -- stdbuf -oL {command}")
        await_server(server, card.blue.user.is_listening, log)
        card.peer.verbs(f"{command} {card.blue.address}")
        card.shell.finish(server)
    after = card.counters("blue")
    fetched, stored = ((after[name] - before[name]) / (count * 65536) for name in BOTH_WAYS)
    print(fetched, stored)
    assert 1 <= (fetched if way == "out" else stored) and fetched + stored <= 1.1
    assert card.dropped() > dropped


def test_no_process_in_the_guest_copies_a_payload(card):
    """The program may not touch either buffer, and the agent is stopped."""
    program, log = card.blue.user.watch("spindrift run -- host-tests untouchable")
    await_line(program, log, "ready")
    card.blue.signal_agent("STOP")
    try:
        tell(program)
        await_line(program, log, "written")
    finally:
        card.blue.signal_agent("CONT")
    card.shell.finish(program)
    assert_passed(log())


def test_registration_pins_and_says_so_at_the_limit(card):
    user = card.blue.user
    assert "ODP_SUPPORT" not in user.verbs("ibv_devinfo -v")
    output = user.verbs("prlimit --memlock=2097152 ibv_rc_pingpong -g 0 -s 4194304", status=1)
    [line] = [line for line in output.splitlines() if "ibv_reg_mr" in line]
    assert "memlock" in line and "2048 KiB" in line and "ulimit -l" in line


def test_a_second_user_is_refused(card):
    other = card.blue.other
    assert "Permission denied" in other.run(
        "env SPINDRIFT_RUN_DIR=/run/spindrift spindrift run -- true", status=1)
    assert "blue" not in other.script("spindrift run -- ibv_devices || :")


@LONG
def test_stat_and_doctor_speak_of_the_guests_own_device(card):
    user = card.blue.user
    card.rping(user)
    [device] = user.stat()["devices"]
    assert device["name"] == "blue" and device["counters"]["host_stores"] > 0
    assert "blue" in user.run("spindrift stat") and "blue" in user.run("spindrift doctor")


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=LONG)],
                         ids=["killed", "stopped"])
def test_programs_hear_of_an_engines_restart_and_new_ones_work(card, ending):
    user, agent = card.blue.user, card.blue.agent
    # It checks for IBV_EVENT_DEVICE_FATAL, and that all its requests are flushed.
    program, log = user.watch("spindrift run -- extension-tests rc-blocking")
    await_line(program, log, "flowing")
    card.rig.card.daemon.process.send_signal(ending)
    await_line(program, log, "lost")
    eventually(card.rig.card.daemon.has_ended)
    card.configure()
    card.rping(user)
    tell(program)
    await_line(program, log, "flowing", 2)
    card.shell.finish(program)
    assert_passed(log())
    assert not agent.has_ended()


@LONG
@pytest.mark.parametrize("ending", ["TERM", "KILL"])
def test_programs_hear_of_an_agents_end_and_a_new_one_serves(card, ending):
    program, log = card.blue.user.watch("spindrift run -- extension-tests rc-blocking")
    await_line(program, log, "flowing")
    card.blue.signal_agent(ending)
    await_line(program, log, "lost")
    eventually(card.blue.agent.has_ended)
    assert ending == "KILL" or card.blue.agent.process.returncode == 0
    eventually(lambda: not card.own.stat()["clients"])
    card.blue.replace_agent()
    card.rping(card.blue.user)
