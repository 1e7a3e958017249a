"""tools/demo-dpu and tools/bench-dpu, as a user calls them."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import AS_NOBODY, BUILD, NOBODY, ROOT, TIMEOUT, eventually, is_running

DEMO = [ROOT / "tools/demo-dpu", "--build", BUILD]
LONG = pytest.mark.long


def descendants(pid):
    children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir()
                for child in (task / "children").read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def test_a_command_has_its_directory_words_streams_and_status(shell):
    directory = shell.directory / "a b,c"
    directory.mkdir(mode=0o700)
    (directory / "secret").write_text("mine\n")
    (directory / "secret").chmod(0o600)
    script = """test $(id -u) != 0 && ibv_devinfo >made; cat secret -; printf '[%s]' "$PWD" "$@"
        echo complaint >/dev/stderr; exit 7"""
    words = [b"", b"two words", b"--", b"'\"$x*\\", b"\xff\n"]
    done = subprocess.run([*DEMO, "--", "sh", "-c", script, "sh", *words], cwd=directory,
                          input=bytes(range(256)) * 1000, capture_output=True, timeout=TIMEOUT)
    assert (done.returncode, done.stderr) == (7, b"complaint\n")
    assert done.stdout == b"mine\n" + bytes(range(256)) * 1000 + b"".join(
        b"[%s]" % word for word in (bytes(directory), *words))
    assert "PORT_ACTIVE" in (directory / "made").read_text()


@LONG
def test_the_demonstration_counts_each_byte_once(shell):
    output = shell.run(*DEMO, timeout=2 * TIMEOUT).stdout
    rows = [[int(cell) for cell in row]
            for row in re.findall(r"(?m) (\d+) +(\d+) +(\d+) +(\d+)$", output)]
    assert len(rows) == 4 and "(user)" in output
    assert all(payload <= fetched + stored for payload, fetched, stored, _ in rows)
    assert all(payload * 1.1 >= fetched + stored for payload, fetched, stored, _ in rows[:2])
    assert sum(row[3] for row in rows) > 0


@LONG
def test_two_run_at_once_and_a_signal_leaves_nothing(shell):
    endings = signal.SIGINT, signal.SIGKILL
    running = [shell.start(*DEMO, "--", "sh", "-c", "setsid sleep 600 & echo up; wait")
               for _ in endings]
    assert [process.stdout.readline() for process in running] == ["up\n"] * 2
    for process, ending in zip(running, endings):
        started = descendants(process.pid)
        assert len(started) > 5
        process.send_signal(ending)
        shell.finish(process, -ending)
        eventually(lambda: not any(map(is_running, started)))
    assert not os.listdir(shell.directory)


@LONG
def test_it_needs_no_root(shell, root):
    shutil.copytree(ROOT / "tools", shell.directory / "tools")
    for path in (BUILD / "apps/spindrift/spindrift", BUILD / "guest/vmlinuz",
                 BUILD / "guest/initramfs", *BUILD.glob("drivers/provider/*/libspindrift*.so")):
        copy = shell.directory / "build" / path.relative_to(BUILD)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy, follow_symlinks=False)
    shell.run("chown", "-R", str(NOBODY), ".")
    command = "ibv_rc_pingpong -g 0 -c -e -n 20"
    output = shell.run(*AS_NOBODY, "tools/demo-dpu", "--build=build", "--encrypt", "--loss=1%",
                       "--peer", command, "--", *command.split(), "198.51.100.1").stdout
    assert "20 iters in" in output


@pytest.mark.parametrize("words, named", [(["--loss", "1"], "--loss"), (["--"], "a command"),
                                          (["true"], "true"), (["--logs", "nowhere"], "--logs")])
def test_a_mistake_is_named(shell, words, named):
    assert named in shell.run(*DEMO, *words, status=2).stderr.splitlines()[-1]


@LONG
def test_the_benchmark_runs(shell):
    output = shell.run(ROOT / "tools/bench-dpu", "--build", BUILD, timeout=3 * TIMEOUT).stdout
    ratios = {line[:32].strip(): float(line.split()[-1]) for line in output.splitlines()[1:]}
    assert len(ratios) == 6 and all(ratio >= 1 for ratio in ratios.values())
    assert ratios["64 KiB WRITE out"] <= 1.1 and ratios["64 KiB WRITE in"] <= 1.1
