"""A process may lose its CPU at the worst moment. Here strace holds it there."""

import os
import shlex
import signal

import pytest
from harness import AS_NOBODY, TIMEOUT, eventually, read_when_there
from hosts import Host

LAUNCHERS = pytest.mark.parametrize("launcher", ["run", "lab"])
OPENER = shlex.join([*AS_NOBODY, "ibv_devinfo", "-d", "spindrift0"])


def holding(call, delay):
    return f"strace --follow-forks --trace={call} --inject={call}:{delay}"


@LAUNCHERS
def test_a_command_that_outruns_its_keeper_may_change_its_user(shell, root, launcher):
    shell.share_run_directory()
    output = Host(shell, []).run(
        f"{holding('clone', 'delay_exit=300ms')} spindrift {launcher} -- {OPENER}")
    assert "(DELAYED)" in output and "PORT_ACTIVE" in output


@LAUNCHERS
def test_a_process_is_admitted_if_its_parent_ends_meanwhile(shell, root, launcher):
    shell.share_run_directory()
    os.mkfifo(shell.directory / "go")
    parent = f"(cat go; {OPENER} >draft 2>&1; mv draft devices) & echo $$; exec sleep infinity"
    command = shell.start("spindrift", launcher, "--", "sh", "-c",
                          f"sh -c {shlex.quote(parent)}; cat")
    pid = int(command.stdout.readline())
    tracer, log = Host(shell, []).watch(
        f"{holding('openat', f'delay_enter={TIMEOUT}s')} --trace-path=/proc/{pid}/status "
        f"--attach={shell.stat()['engine_pid']}")
    eventually(lambda: "attached" in log())
    (shell.directory / "go").write_text("")
    eventually(lambda: "openat(" in log())
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    tracer.kill()
    assert "PORT_ACTIVE" in read_when_there(shell.directory / "devices")
    shell.finish(command)
