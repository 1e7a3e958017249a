"""What the other tests rely on."""

import os
import signal

from harness import Shell, is_running


def test_a_shell_ends_its_detached_engine_and_no_other(shell, installed):
    """An engine that outlives its test writes in the directory while that is being removed."""
    other = Shell(installed, shell.directory / "other")
    other.directory.mkdir()
    engines = []
    try:
        for each in (shell, other):
            each.share_run_directory()
            each.hold("lab")
            engines.append(each.stat()["engine_pid"])
        os.kill(engines[1], signal.SIGSTOP)  # Otherwise it might happen to end by itself in time.
    finally:
        other.close()
    assert [is_running(each) for each in engines] == [True, False]
