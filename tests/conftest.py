import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import AS_NOBODY, BUILD, ROOT, TIMEOUT, Shell
from hosts import this_machine


def pytest_configure():
    # A shell's background job ignores SIGINT, and nohup SIGHUP. Programs under test would inherit
    # that, but not a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def deadline():
    """For waits that have none of their own, such as for a line from a pipe."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test took too long"))
    signal.alarm(int(os.environ.get("SPINDRIFT_TEST_DEADLINE", 10 * TIMEOUT)))
    yield
    signal.alarm(0)


@pytest.fixture(scope="session")
def installed():
    """The bin directory of an installation that has been moved, and that any user can read."""
    with tempfile.TemporaryDirectory(prefix="spindrift-test-") as name:
        os.chmod(name, 0o755)
        subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir",
                        name], check=True, timeout=TIMEOUT, umask=0o022)
        tools = next(Path(name).glob("**/bin/spindrift")).parent
        for helper in (ROOT / "tools/pair", BUILD / "tests/verbs-tests",
                       BUILD / "tests/extension-tests", BUILD / "control-load",
                       BUILD / "tests/without", BUILD / "tests/mpi-collectives",
                       BUILD / "tests/libfabric-server", BUILD / "tests/host-tests"):
            os.chmod(shutil.copy(helper, tools), 0o755)
        yield tools


@pytest.fixture
def shell(installed):
    with tempfile.TemporaryDirectory(prefix="spindrift-test-") as name:
        os.chmod(name, 0o777)
        running = Shell(installed, Path(name))
        yield running
        running.close()


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")


@pytest.fixture
def machine(shell):
    return this_machine(shell)


@pytest.fixture(params=["self", "nobody"])
def any_user(request, shell):
    if request.param == "nobody":
        request.getfixturevalue("root")
        shell.prefix = AS_NOBODY


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        return
    passed, failed, errors, skipped = (len(reporter.stats.get(kind, []))
                                       for kind in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" * bool(skipped)))
