"""Runs the installed program as a user would, always with a timeout."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPINDRIFT_TEST_BUILD", ROOT / "build")).resolve()
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
HARSH = ["--loss", "2%", "--jitter", "50us", "--duplicate", "1%", "--corrupt", "0.5%"]
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --mca btl self"
MPI_TRANSPORTS = {
    "ucx": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "
           "-x UCX_TLS=rc_verbs,ud_verbs,self",
    "libfabric": "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm",
}
# Open MPI warns if its remote shell wins a harmless race to exec, or if the user has no shell.
MPIRUN_NOISE = re.compile(r"plm:rsh: Warning: setpgid\(\S+\) failed in parent|"
                          r"WARNING: local probe returned unhandled shell")
TIMEOUT = 120


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def read_when_there(path):
    eventually(path.exists)
    return path.read_text()


def await_server(process, ready, log=None):
    """A server that ends early shows its own output: its log if it has one, or else its pipes."""
    eventually(lambda: process.poll() is not None or ready())
    assert process.poll() is None, (
        f"{process.args}\n{log() if log else ''.join(process.communicate(timeout=TIMEOUT))}")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def kill_marked(mark):
    """Ends the processes with that text in their environment, and says whether there were any."""
    found = False
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with (contextlib.suppress(ProcessLookupError, FileNotFoundError, PermissionError),
              contextlib.ExitStack() as stack):
            if mark.encode() not in Path(f"/proc/{pid}/environ").read_bytes():
                continue
            found = True
            process = os.pidfd_open(int(pid))
            stack.callback(os.close, process)
            signal.pidfd_send_signal(process, signal.SIGKILL)
            ending = select.poll()
            ending.register(process, select.POLLIN)  # It is readable once every thread has ended.
            assert ending.poll(1000 * TIMEOUT), f"process {pid} does not end"
    return found


def names_in(directory):
    """A directory that is gone has none. To ask first whether it exists would be a race."""
    try:
        return os.listdir(directory)
    except FileNotFoundError:
        return []


def is_listening(port):
    tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
    return re.search(rf":{port:04X} 0+:0000 0A", tables)


def shared_file(tools, name):
    """One that is installed beside that bin directory."""
    return tools.parent / "share" / name


def memif(shell, role):
    """A DPDK port in shared memory, for whole frames of RoCE MTU 4096."""
    return f"net_memif0,role={role},socket={shell.directory}/memif,socket-abstract=no,bsize=4352"


def new_key(shell, name="key"):
    shell.run("spindrift", "keygen", name)
    return shell.directory / name


def total(stats, counter):
    return sum(device["counters"][counter] for device in stats["devices"])


def cases(*folders):
    sources = [path for folder in folders for path in sorted((ROOT / "tests" / folder).glob("*"))]
    return [pytest.param(name.replace(",", r"\,"), tags, id=name) for path in sources
            for name, tags in re.findall(r'TEST_CASE\(\s*"([^"]+)",\s*"([^"]+)"', path.read_text())
            if "[cycles]" not in tags]  # which has a test of its own


def assert_passed(output):
    assert re.search(r"All tests passed \([1-9]", output), output


def assert_ranks_agree(output, ranks, has_remote_shell=False):
    """`mpi-collectives` found nothing wrong, and no library or engine had a complaint."""
    lines = [line for line in output.splitlines()
             if not (has_remote_shell and MPIRUN_NOISE.search(line))]
    assert sorted(lines) == [f"rank {rank} of {ranks}: 0 wrong" for rank in range(ranks)], output


class Shell:
    """Starts commands in a scratch directory, and ends those that a test leaves running."""

    def __init__(self, tools, directory):
        self.directory = directory
        self.prefix = []
        self.started = []
        self.mark = uuid.uuid4().hex
        self.environment = {"PATH": f"{tools}:{os.environ['PATH']}:/usr/sbin:/sbin",
                            "TMPDIR": str(directory), "HOME": str(directory)}

    def start(self, *command, **options):
        pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        process = subprocess.Popen([*self.prefix, *map(str, command)], cwd=self.directory,
                                   env=self.environment | {"TEST_SHELL": self.mark}, text=True,
                                   start_new_session=True, **pipes | options)
        self.started.append(process)
        return process

    def finish(self, process, status=0, timeout=TIMEOUT):
        out, err = process.communicate(timeout=timeout)
        assert process.returncode == status, f"{process.args}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *command, status=0, timeout=TIMEOUT):
        return self.finish(self.start(*command), status, timeout)

    def lab(self, options, *command, timeout=TIMEOUT):
        """Returns the command's output and the lab's final statistics."""
        done = self.run("spindrift", "lab", "--stats", "stats.json", *options, "--", *command,
                        timeout=timeout)
        stats = self.directory / "stats.json"
        final = json.loads(stats.read_text())
        stats.unlink()
        return done.stdout, final

    def share_run_directory(self):
        """Lets this shell's commands find one another's engine, and no other."""
        path = self.directory / "run"
        self.environment["SPINDRIFT_RUN_DIR"] = str(path)
        return path

    def hold(self, *launcher):
        """Keeps an engine running until the returned process is finished."""
        process = self.start("spindrift", *launcher, "--", "sh", "-c", "touch held; cat")
        eventually((self.directory / "held").exists)
        (self.directory / "held").unlink()
        return process

    def stat(self):
        return json.loads(self.run("spindrift", "stat", "--json").stdout)

    def close(self):
        for process in self.started:
            with contextlib.suppress(ProcessLookupError):
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait(timeout=TIMEOUT)
        # An engine or a keeper has a session of its own, and would go on writing in the directory.
        eventually(lambda: not kill_marked(self.mark))
