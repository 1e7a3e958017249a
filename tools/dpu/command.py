"""What the commands on a rig share: their set-up, and namespaces that leave nothing behind."""

import argparse
import ctypes
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from .guest import Files
from .places import Failure
from .rig import Rig

ROOT = Path(__file__).resolve().parents[2]
FAILED = 125
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
PR_SET_PDEATHSIG = 1
ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
libc = ctypes.CDLL(None, use_errno=True)


def directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"bad value {text!r}; expected a directory")
    return Path(text).resolve()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--build", type=directory, metavar="DIRECTORY",
                        help="take Spindrift from there, and do not run tools/build")
    parser.add_argument("--logs", type=directory, metavar="DIRECTORY",
                        help="add the logs of the card, peer, agent and guest to files there")


def set_up(build: Path | None) -> Path:
    if platform.machine() != "x86_64":
        raise Failure("the guest runs this machine's programs; expected x86-64")
    steps: list[list[str | Path]] = [[ROOT / "tools/deps", "--dpu"]]
    if build is None:
        build = ROOT / "build"
        steps.append([ROOT / "tools/build"])
    elif not (build / "apps/spindrift/spindrift").exists():
        raise Failure(f"no Spindrift in {build}; run tools/build")
    steps.append([ROOT / "tools/guest-image", build])
    with open(__file__) as lock:  # for commands that start together
        fcntl.flock(lock, fcntl.LOCK_EX)
        for step in steps:
            done = subprocess.run(step, stdin=subprocess.DEVNULL, stdout=sys.stderr)
            if done.returncode != 0:
                raise Failure(f"{step[0]} ended with status {done.returncode}")
    return build


def unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNS | CLONE_NEWPID) == 0:
        return
    if libc.unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID) != 0:
        raise Failure(f"cannot make namespaces: {os.strerror(ctypes.get_errno())}; "
                      "expected root or user namespaces")
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
        Path("/proc/self", name).write_text(text)


def isolate() -> None:
    """Returns in the first process of a namespace, whose end takes all the others along."""
    unshare()
    heeded = {each for each in ENDINGS if signal.getsignal(each) != signal.SIG_IGN}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, heeded | {signal.SIGCHLD})
    if (child := os.fork()) == 0:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while (received := signal.sigwait(heeded | {signal.SIGCHLD})) == signal.SIGCHLD:
        if ended := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG):
            sys.exit(ended.si_status if ended.si_code == os.CLD_EXITED else FAILED)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    die_of(received)


def die_of(ending: int) -> NoReturn:
    signal.signal(ending, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {ending})
    signal.raise_signal(ending)
    sys.exit(128 + ending)


def lay_out(build: Path, logs: Path | None) -> Files:
    """The files are in memory that no other namespace sees, and that goes with this one."""
    work = Path("/dev/shm" if Path.cwd().is_relative_to("/run") else "/run")
    for words in (["--make-rprivate", "/"], ["-t", "proc", "proc", "/proc"],
                  ["-t", "tmpfs", "-o", "mode=755", "tmpfs", str(work)]):
        if subprocess.run(["mount", "--no-mtab", *words]).returncode != 0:
            raise Failure(f"cannot mount {words[-1]}")
    # The guest's user can reach a copy, and LD_PRELOAD can name it: its path has no space.
    installation = work / "dpu-build"
    for path in (build / "apps/spindrift/spindrift",
                 *build.glob("drivers/provider/*/libspindrift*.so")):
        copy = installation / path.relative_to(build)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy, follow_symlinks=False)
    subprocess.run(["chmod", "-R", "a+rX", installation], check=True)
    (work / "logs").mkdir()
    return Files(build / "guest", installation, work, logs or work / "logs", Path.cwd())


def show_logs(logs: Path) -> None:
    for path in sorted(logs.glob("*.log")):
        for line in path.read_text(errors="replace").splitlines()[-40:]:
            print(f"{path.stem}: {line}", file=sys.stderr)


def on_a_rig(name: str, options: argparse.Namespace, work: Callable[[Rig], int]) -> int:
    files = None
    try:
        build = set_up(options.build)
        isolate()
        os.umask(0o022)
        files = lay_out(build, options.logs)
        with closing(Rig(files, files.installation / "apps/spindrift")) as rig:
            return work(rig)
    except KeyboardInterrupt:
        die_of(signal.SIGINT)
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        if files:
            show_logs(files.logs)
        print(f"{name}: {failure}", file=sys.stderr)
        return FAILED
