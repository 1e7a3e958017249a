"""Runs the C++ suites, each case in a process of its own."""

import os
import subprocess

import pytest
from harness import AS_NOBODY, BUILD, HARSH, TIMEOUT, assert_passed, cases, eventually, total

QUICK = "~[large]"


@pytest.mark.parametrize("name, tags", cases("unit", "sim", "property"))
def test_unit(name, tags):
    done = subprocess.run([BUILD / "tests/unit-tests", name], stdout=subprocess.PIPE, text=True,
                          timeout=8 * TIMEOUT if "[property]" in tags else TIMEOUT)
    assert done.returncode == 0, done.stdout
    assert_passed(done.stdout)


@pytest.mark.parametrize("name, tags", [
    pytest.param(*case.values, id=case.id, marks=[pytest.mark.long] * ("[large]" in case.values[1]))
    for case in cases("verbs")])
def test_verbs(shell, name, tags):
    if "[limits][large]" in tags:  # millions of requests, whose round trip is shorter on one CPU
        shell.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    output, _ = shell.lab([], "verbs-tests", name, timeout=3 * TIMEOUT)
    assert_passed(output)


@pytest.mark.long
def test_connections_leave_nothing_behind_in_client_or_engine(shell):
    shell.share_run_directory()
    lab = shell.hold("lab")

    def idle_engine():
        stats = shell.stat()
        if any(stats["cm"][key] for key in ("channels", "ids", "connections")) or stats["clients"]:
            return None
        return stats, len(os.listdir(f"/proc/{stats['engine_pid']}/fd"))

    def engine_after(tags):
        assert_passed(shell.run("spindrift", "run", "--", "verbs-tests", tags).stdout)
        return eventually(idle_engine)

    before, descriptors = engine_after("[cm]" + QUICK)
    after, _ = engine_after("[cycles]")
    assert after["cm"]["established"] - before["cm"]["established"] >= 2 * 5000
    eventually(lambda: idle_engine()[1] <= descriptors)
    # Tables keep their peak size. One leaked block for each connection would be twice this.
    assert after["engine_heap_bytes"] - before["engine_heap_bytes"] < 16 * 5000
    shell.finish(lab)


def test_verbs_on_a_harsh_fabric(shell):
    output, stats = shell.lab(HARSH, "verbs-tests", QUICK + "~[lossless]", timeout=3 * TIMEOUT)
    assert_passed(output)
    assert total(stats, "spray_resent") > 0


def test_verbs_over_plain_roce(shell):
    output, stats = shell.lab(["--transport", "plain"], "verbs-tests", QUICK)
    assert_passed(output)
    assert total(stats, "spray_sent") + total(stats, "spray_greetings_sent") == 0


def test_verbs_transfers_over_lossy_plain_roce(shell):
    output, stats = shell.lab(["--transport", "plain", "--loss", "0.5%", "--duplicate", "1%"],
                              "verbs-tests", "[transfer]~[large]", timeout=3 * TIMEOUT)
    assert_passed(output)
    assert total(stats, "rc_resent") > 0


def test_verbs_on_one_loopback_device(shell):
    shell.share_run_directory()
    assert_passed(shell.run("spindrift", "run", "--", "verbs-tests", QUICK).stdout)


def test_verbs_where_ptrace_is_refused(shell):
    shell.prefix = ["without", "ptrace"]
    output, stats = shell.lab([], "verbs-tests", QUICK)
    assert_passed(output)
    assert list(stats["clients_opened"]) == ["descriptor"]


@pytest.mark.parametrize("lesser", [AS_NOBODY, ["setpriv", "--bounding-set=-sys_ptrace"]],
                         ids=["user", "capabilities"])
def test_verbs_with_less_privilege_than_the_engine(shell, root, lesser):
    output, stats = shell.lab([], *lesser, "verbs-tests", "[memory],[processes]")
    assert_passed(output)
    assert list(stats["clients_opened"]) == ["descriptor"]
