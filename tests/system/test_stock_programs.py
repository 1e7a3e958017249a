"""Debian's own verbs programs, unmodified."""

import re

import pytest
from harness import BUILD, HARSH, ROOT, eventually, is_listening, is_running, total

FABRICS = pytest.mark.parametrize("fabric", [[], HARSH], ids=["perfect", "harsh"])
ITERATIONS = 500
CALIBRATED = ROOT / "tools/calibrated"


def iterations_for(program):
    """Pipelined atomics share packets, and 500 of them would meet no loss in one run of thirty."""
    return 20 * ITERATIONS if program == "ib_atomic_bw" else ITERATIONS


def check_carried(stats, fabric, counter, least):
    """The traffic went through the channel, and met the faults that were asked for."""
    assert total(stats, counter) >= least
    # Small messages share a packet, and an ACK may stand for several packets.
    assert total(stats, "spray_sent") >= least // 16
    in_channels = sum(total(stats, f"spray_{name}") for name in (
        "sent", "resent", "sacks_sent", "probes_sent", "greetings_sent"))
    # If hellos are lost, the first window goes plain. `least` counts messages, of many packets.
    assert total(stats, "tx_packets") - in_channels < max(least, total(stats, "spray_sent")) // 2
    assert (stats["fabric"]["lost"] > 0) == bool(fabric)


@FABRICS
def test_devinfo(shell, any_user, fabric):
    output, _ = shell.lab(fabric, "ibv_devinfo", "-v")
    assert sorted(re.findall(r"hca_id:\s+(\S+)", output)) == ["spindrift0", "spindrift1"]
    assert sorted(re.findall(r"GID\[  0\]:\s+(.*)", output)) == [
        "::ffff:127.0.0.1, RoCE v2", "::ffff:127.0.0.2, RoCE v2"]
    assert output.count("PORT_ACTIVE") == 2


@FABRICS
@pytest.mark.parametrize("waiting", [[], ["-e"]], ids=["polling", "events"])
def test_pingpong(shell, any_user, fabric, waiting):
    output, stats = shell.lab(fabric, "pair", "ibv_rc_pingpong", "-g", "0", "-c", "-s", "10000",
                              "-n", ITERATIONS, *waiting)
    assert f"{ITERATIONS} iters in" in output
    check_carried(stats, fabric, "rx_send_requests", 2 * ITERATIONS)


@FABRICS
@pytest.mark.parametrize("measure", ["bw", "lat"])
@pytest.mark.parametrize("operation", ["send", "write", "read", "atomic"])
def test_perftest(shell, any_user, fabric, operation, measure):
    program = f"ib_{operation}_{measure}"
    iterations = iterations_for(program)
    output, stats = shell.lab(fabric, "pair", program, "-F", "-n", iterations)
    assert re.search(rf"^ \d+\s+{iterations}\s", output, re.MULTILINE), output
    check_carried(stats, fabric, f"rx_{operation}_requests", iterations)


@pytest.mark.parametrize("options", [
    ["ib_write_bw", "-b"], ["ib_write_bw", "-q", "16"], ["ib_write_bw", "-l", "10", "-Q", "10"],
    ["ib_send_bw", "-e"], ["ib_read_bw", "-m", "512"], ["ib_atomic_bw", "-A", "CMP_AND_SWAP"],
], ids=" ".join)
def test_perftest_options(shell, options):
    iterations = iterations_for(options[0])
    _, stats = shell.lab(HARSH, "pair", *options, "-F", "-n", iterations)
    check_carried(stats, HARSH, f"rx_{options[0].split('_')[1]}_requests", iterations)


@FABRICS
def test_four_pairs_at_once(shell, any_user, fabric):
    shell.share_run_directory()
    lab = shell.hold("lab", *fabric)
    pairs = [shell.start("spindrift", "run", "--", "pair", f"ib_{operation}_bw", "-F", "-D", "4")
             for operation in ("send", "write", "read", "atomic")]
    eventually(lambda: sum(client["queue_pairs"] for client in shell.stat()["clients"]) == 8)
    for pair in pairs:
        shell.finish(pair)
    for operation in ("send", "write", "read", "atomic"):
        check_carried(shell.stat(), fabric, f"rx_{operation}_requests", 100)
    shell.finish(lab)


def test_two_run_commands_talk_to_each_other(shell, any_user):
    directory = shell.share_run_directory()
    pingpong = ["spindrift", "run", "--", "ibv_rc_pingpong", "-g", "0", "-c", "-p", "18601"]
    server = shell.start(*pingpong)
    eventually(lambda: is_listening(18601))
    engine = shell.stat()["engine_pid"]
    assert "1000 iters in" in shell.run(*pingpong, "127.0.0.1").stdout
    assert "invalid data" not in shell.finish(server).stdout
    assert not is_running(engine)
    assert not directory.exists()


def test_a_transfer_outlives_a_failed_path(shell):
    _, stats = shell.lab(["--paths", "4", "--fail-path", "1@0s", "--fail-path", "2@1s"],
                         "pair", "ib_write_bw", "-F", "-D", "2")
    assert stats["fabric"]["lost_on_failed_path"] > 0
    assert total(stats, "spray_paths_retired") > 0


def test_jitter_alone_causes_few_resends(shell):
    _, stats = shell.lab(["--jitter", "50us"], "pair", "ib_write_bw", "-F", "-n", "5000")
    assert total(stats, "spray_early") > 10_000
    assert 100 * total(stats, "spray_resent") < total(stats, "spray_sent")


def write_on_a_limited_link(shell, *wrapper):
    """Returns perftest's output, and the rate in it."""
    output = shell.run(*wrapper, "spindrift", "lab", "--rate", "200M", "--delay", "100us", "--mtu",
                       "1024", "--seed", "7", "--", "pair", "ib_write_bw", "-F", "-n", "300",
                       "--report_gbits").stdout
    [rate] = re.findall(r"(?m)^ 65536\s+300\s+\S+\s+(\S+)", output)
    return output, float(rate)


def test_a_limited_link_is_not_exceeded(shell):
    output, rate = write_on_a_limited_link(shell, CALIBRATED)
    assert re.search(r"Mtu\s+: 1024", output)
    assert 0 < rate <= 0.21


@pytest.mark.long
@pytest.mark.parametrize("wrapper", [[], [CALIBRATED]], ids=["alone", "calibrated"])
def test_a_run_in_which_perftest_could_not_calibrate_its_timer_is_repeated(shell, wrapper):
    token = shell.directory / "stall"
    token.touch()
    shell.environment |= {"LD_PRELOAD": str(BUILD / "tests/libstalled-calibration.so"),
                          "STALL_ONCE": str(token)}
    _, rate = write_on_a_limited_link(shell, *wrapper)
    assert not token.exists() and (rate > 0) == bool(wrapper)


def test_no_other_run_is_repeated_and_none_for_ever(shell):
    complaint = "echo 'Correlation coefficient r^2: 0.8 < 0.9' >&2"
    once = "echo run >>runs; echo 0.00"
    assert shell.run(CALIBRATED, "sh", "-c", once).stdout == "0.00\n"
    shell.run(CALIBRATED, "sh", "-c", f"{once}; {complaint}; exit 3", status=3)
    assert (shell.directory / "runs").read_text() == 2 * "run\n"
    never = shell.run(CALIBRATED, "sh", "-c", f"{once}; {complaint}", status=1)
    assert not never.stdout and "could not calibrate its timer in 5 runs" in never.stderr
