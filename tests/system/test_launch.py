"""`run` and `lab` behave as the command itself would, and leave nothing behind."""

import json
import os
import signal

import pytest
from harness import AS_NOBODY, eventually, is_running, names_in, total

UNUSED = "spindrift: the command did not use a device"
LAUNCHERS = pytest.mark.parametrize("launcher", ["run", "lab"])


@pytest.fixture
def launch(shell, launcher):
    if launcher == "run":
        shell.share_run_directory()
    return lambda script: shell.start("spindrift", launcher, "--", "sh", "-c", script)


def start_waiting(shell, launch, before=""):
    """Returns the launcher, and the pids of the command and the engine."""
    process = launch(f"{before}\nspindrift stat --json >s; echo $$ >p; mv p pid; read _")
    eventually((shell.directory / "pid").exists)
    pids = (int((shell.directory / "pid").read_text()),
            json.loads((shell.directory / "s").read_text())["engine_pid"])
    for name in ("pid", "s"):
        (shell.directory / name).unlink()
    return process, *pids


@LAUNCHERS
def test_streams_and_status_pass_through(shell, launch):
    process = launch("cat; echo problem >&2; exit 7")
    process.stdin.write("input")
    done = shell.finish(process, status=7)
    assert (done.stdout, done.stderr) == ("input", f"problem\n{UNUSED}: it opened none\n")


@LAUNCHERS
@pytest.mark.parametrize("script, complaint", [
    ("ibv_devinfo", ""),
    ("pair ibv_rc_pingpong -g 0 -n 1", ""),
    ("rping -c -a 127.0.0.1 2>&1", f"{UNUSED}: it set one up, but moved no data\n"),
], ids=["asks", "transfers", "gives up"])
def test_a_command_that_moves_no_data_is_told_on(shell, launch, script, complaint):
    assert shell.finish(launch(f"{script}; true")).stderr == complaint


def test_a_shared_engine_tells_on_each_command_by_itself(shell):
    shell.share_run_directory()
    idle = shell.hold("run")
    assert not shell.run("spindrift", "run", "--", "pair", "ibv_rc_pingpong", "-g", "0").stderr
    assert UNUSED in shell.finish(idle).stderr


@LAUNCHERS
def test_nothing_is_left_behind(shell, any_user, launch):
    process, _, engine = start_waiting(shell, launch)
    shell.finish(process, status=1)
    assert not is_running(engine)
    assert list(shell.directory.iterdir()) == []


@LAUNCHERS
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_ends_the_command_and_then_the_launcher(shell, launch, number):
    process, command, engine = start_waiting(shell, launch)
    process.send_signal(number)
    eventually(lambda: not is_running(command) and not is_running(engine))
    shell.finish(process, status=-number)
    assert list(shell.directory.iterdir()) == []


@LAUNCHERS
def test_a_command_may_catch_the_signal(shell, launch):
    process, command, _ = start_waiting(shell, launch, "trap 'exit 42' TERM")
    process.terminate()
    eventually(lambda: not is_running(command))
    shell.finish(process, status=42)


@LAUNCHERS
def test_a_command_outlives_its_engine_and_the_next_start_works(shell, launch):
    process, _, engine = start_waiting(shell, launch, "trap 'echo survived; exit 0' EXIT")
    os.kill(engine, signal.SIGKILL)
    assert process.stderr.readline() == "spindrift: the engine ended before the command did\n"
    done = shell.finish(process, status=1)
    assert (done.stdout, done.stderr) == ("survived\n", "")
    assert [path.name for path in shell.directory.rglob("*")] in ([], ["run"])
    shell.finish(launch("ibv_devinfo"))


@LAUNCHERS
def test_the_command_inherits_no_descriptor_mask_or_affinity(shell, launch):
    script = "ls /proc/self/fd; grep -E 'SigBlk|SigIgn|Cpus_allowed:' /proc/self/status; umask"
    assert shell.finish(launch(script)).stdout == shell.run("sh", "-c", script).stdout


def test_a_lab_ends_what_its_command_leaves_running(shell):
    done = shell.run("spindrift", "lab", "--", "sh", "-c", "sleep 1000 & echo $!")
    assert not is_running(int(done.stdout))
    assert "left running" in done.stderr


def test_the_shared_engine_ends_after_the_last_command(shell):
    directory = shell.share_run_directory()
    first = shell.hold("run")
    engine = shell.stat()["engine_pid"]
    second = shell.hold("run")
    shell.finish(first)
    assert shell.stat()["engine_pid"] == engine
    shell.finish(second)
    assert not is_running(engine)
    assert not directory.exists()


def test_commands_that_start_and_end_together_all_find_an_engine(shell):
    directory = shell.share_run_directory()
    script = "for i in 1 2 3; do spindrift run -- ibv_devinfo || exit; done"
    for process in [shell.start("sh", "-c", script) for _ in range(6)]:
        assert shell.finish(process).stdout.count("hca_id") == 3
    assert names_in(directory) == []


def test_a_run_directory_keeps_the_users_own_files(shell):
    directory = shell.directory / ("long" * 40)  # beyond what a socket address holds
    directory.mkdir()
    (directory / "notes").write_text("mine")
    shell.environment["SPINDRIFT_RUN_DIR"] = directory.name
    shell.run("spindrift", "run", "--", "sh", "-c", "cd / && ibv_devinfo")
    assert [path.name for path in directory.iterdir()] == ["notes"]


def test_labs_nest_and_name_their_hosts(shell):
    script = "ibv_devices | grep -c spindrift; echo $SPINDRIFT_LAB_IP0 $SPINDRIFT_LAB_IP31"
    output, _ = shell.lab(["--hosts", "1"], "spindrift", "lab", "--hosts", "32", "--", "sh", "-c",
                          script)
    assert output == "32\n127.0.0.1 127.0.0.32\n"


def test_env_prints_what_run_sets(shell):
    shell.share_run_directory()
    shell.environment["LD_PRELOAD"] = "libm.so.6"
    printed = shell.run("spindrift", "env").stdout.splitlines()
    added = set(shell.run("spindrift", "run", "--", "env").stdout.splitlines())
    assert added - set(shell.run("env").stdout.splitlines()) <= set(printed) <= added
    assert any(line.startswith("LD_PRELOAD=libm.so.6:") for line in printed)

    held = shell.hold("run")
    assert "spindrift0" in shell.run("sh", "-c",
                                     'eval "$(spindrift env --export)"; ibv_devinfo').stdout
    shell.finish(held)


def test_stat_shows_counters_and_channels(shell):
    output, stats = shell.lab([], "sh", "-c", "pair ib_write_bw -F -n 100 >&2; spindrift stat")
    lines = [line.split() for line in output.splitlines()]
    assert ["rx_write_requests", "100"] in lines
    assert "channel to 127.0.0.2: open" in output
    assert stats["version"] == 1
    assert stats["devices"][0]["counters"]["rx_write_requests"] == 100
    assert total(stats, "tx_bytes") == total(stats, "rx_bytes")


@pytest.mark.parametrize("planted, named", [("run", "run"), ("run", "run/inner"),
                                            ("control", ".")])
def test_a_run_directory_that_a_stranger_planted_is_refused(shell, root, planted, named):
    shell.run(*AS_NOBODY, "mkdir", "-m", "777", planted)
    shell.environment["SPINDRIFT_RUN_DIR"] = str(shell.directory / named)
    commands = [["run", "--", "touch", "ran"], ["env"]]
    if planted == "run":
        commands.append(["lab", "--", "touch", "ran"])
    for command in commands:
        assert "belongs to user 65534" in shell.run("spindrift", *command, status=1).stderr
    assert not (shell.directory / "ran").exists()
    shell.run(*AS_NOBODY, "spindrift", "env")
