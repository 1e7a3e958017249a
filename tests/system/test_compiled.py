"""Runs the C++ suites, each case in a process of its own."""

import re
import subprocess

import pytest
from harness import AS_NOBODY, BUILD, HARSH, ROOT, TIMEOUT, total


def cases(*folders):
    sources = [path for folder in folders for path in sorted((ROOT / "tests" / folder).glob("*"))]
    return [pytest.param(name.replace(",", r"\,"), tags, id=name) for path in sources
            for name, tags in re.findall(r'TEST_CASE\(\s*"([^"]+)",\s*"([^"]+)"', path.read_text())]


def assert_passed(output):
    assert re.search(r"All tests passed \([1-9]", output), output


@pytest.mark.parametrize("name, tags", cases("unit", "sim", "property"))
def test_unit(name, tags):
    done = subprocess.run([BUILD / "tests/unit-tests", name], stdout=subprocess.PIPE, text=True,
                          timeout=8 * TIMEOUT if "[property]" in tags else TIMEOUT)
    assert done.returncode == 0, done.stdout
    assert_passed(done.stdout)


@pytest.mark.parametrize("name, tags", cases("verbs"))
def test_verbs(shell, name, tags):
    output, _ = shell.lab([], "verbs-tests", name, timeout=3 * TIMEOUT)
    assert_passed(output)


def test_verbs_on_a_harsh_fabric(shell):
    output, stats = shell.lab(HARSH, "verbs-tests", "~[large]", timeout=3 * TIMEOUT)
    assert_passed(output)
    assert total(stats, "spray_resent") > 0


def test_verbs_over_plain_roce(shell):
    output, stats = shell.lab(["--transport", "plain"], "verbs-tests", "~[large]")
    assert_passed(output)
    assert total(stats, "spray_sent") + total(stats, "spray_greetings_sent") == 0


def test_verbs_transfers_over_lossy_plain_roce(shell):
    output, stats = shell.lab(["--transport", "plain", "--loss", "0.5%", "--duplicate", "1%"],
                              "verbs-tests", "[transfer]~[large]", timeout=3 * TIMEOUT)
    assert_passed(output)
    assert total(stats, "rc_resent") > 0


def test_verbs_on_one_loopback_device(shell):
    shell.share_run_directory()
    assert_passed(shell.run("spindrift", "run", "--", "verbs-tests", "~[large]").stdout)


def test_verbs_where_ptrace_is_refused(shell):
    shell.prefix = ["without-ptrace"]
    output, stats = shell.lab([], "verbs-tests", "~[large]")
    assert_passed(output)
    assert list(stats["clients_opened"]) == ["descriptor"]


@pytest.mark.parametrize("lesser", [AS_NOBODY, ["setpriv", "--bounding-set=-sys_ptrace"]],
                         ids=["user", "capabilities"])
def test_verbs_with_less_privilege_than_the_engine(shell, root, lesser):
    output, stats = shell.lab([], *lesser, "verbs-tests", "[memory],[processes]")
    assert_passed(output)
    assert list(stats["clients_opened"]) == ["descriptor"]
