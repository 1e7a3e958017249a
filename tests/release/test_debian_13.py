"""What a user of Debian 13 does first, in one fresh root. Each test installs what it needs."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, Shell
from roots import Root


@pytest.fixture(scope="module")
def checkout():
    """Runs a script in a clone of this repository, and returns its output. No compiler warns."""
    with (tempfile.TemporaryDirectory(prefix="spindrift-test-") as name,
          contextlib.closing(Shell(None, Path(name))) as shell):
        shell.environment = dict(os.environ, CI="true")
        root = Root(shell, "trixie", "git")
        shell.run("git", "clone", ROOT.as_uri(), root.tree / "spindrift")

        def run(script):
            done = root.run("bash", "-ec", f"cd /spindrift; {script}")
            assert not re.findall(r".*warning: .*\[-W.*", done.stderr)
            print(done.stdout[-500:])
            return done.stdout

        yield run


def test_the_demonstration_runs(checkout):
    output = checkout("tools/demo")
    assert len(re.findall(r"(?m)^(ib_write_bw|iperf3), .* \d+\.\d+$", output)) == 3, output
    assert len(re.findall(r"(?m)^(no loss|1% loss).* \d+\.\d%$", output)) == 3, output


def test_the_tests_pass(checkout):
    output = checkout("tools/test -q")
    assert re.search(r"\n\d{4} passed, 0 failed\n$", output)


def test_its_kernel_and_its_qemus_adapters_work(checkout):
    output = checkout("tools/interop -rP -k test_guest")
    assert "net_e1000_igb" in output and re.search(r"\n\d+ passed, 0 failed\n$", output)


def test_its_kernel_and_its_qemu_work_on_a_card(checkout):
    assert re.search(r"\n\d+ passed, 0 failed\n$", checkout("tools/interop --short -q -k dpu"))


def test_the_package_builds_and_runs(checkout):
    assert "200 iters" in checkout("""apt-get install --yes "./$(tools/package)"
        /usr/bin/spindrift lab --loss 1% -- tools/pair ibv_rc_pingpong -g 0 -c -n 200""")
