"""An application outlives its launcher and its engine, and a daemon can always come back."""

import os
import shlex
import signal
import sys

import pytest
from harness import (AS_NOBODY, NOBODY, TIMEOUT, await_server, eventually, is_running, names_in,
                     read_when_there)
from hosts import DAEMON, Host, address, neighbours, rping

OWN = address(4, 1, 1)
LOST = "spindrift: the engine ended before the command did\n"
# It closes every descriptor, and opens a device only when it is told to. Its first process waits
# for the end of its input.
DAEMONIZER = """
import os, signal, subprocess, sys
if os.fork():
    os.wait()
    sys.stdin.read()
    sys.exit(7)
os.setsid()
if os.fork():
    os._exit(0)
os.closerange(0, 1024)
signal.alarm(300)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
def publish(name, text):
    with open("draft", "w") as file:
        file.write(text)
    os.rename("draft", name)
publish("daemonized", f"{os.getpid()} {os.environ['SPINDRIFT_RUN_DIR']}")
signal.sigwait([signal.SIGUSR1])
publish("devices", subprocess.getoutput("ibv_devinfo </dev/null"))
"""
WATCHER = "stdbuf -oL ibv_asyncwatch; echo survived"
PRIVATE = pytest.mark.parametrize("launcher",
                                  ["run", "run --in-process", "lab", "lab --in-process"])


def daemonize(shell, host, launcher):
    """Returns the launcher, the daemonized process's id and its run directory."""
    (shell.directory / "daemonize.py").write_text(DAEMONIZER)
    process = host.start(f"spindrift {launcher} -- {sys.executable} daemonize.py")
    pid, directory = read_when_there(shell.directory / "daemonized").split()
    return process, int(pid), directory


def uses_its_device_and_cleans_up(shell, pid, directory):
    os.kill(pid, signal.SIGUSR1)
    assert "PORT_ACTIVE" in read_when_there(shell.directory / "devices")
    eventually(lambda: not os.path.exists(directory))


def watch_events(host, launcher):
    process, log = host.watch(f"spindrift {launcher} -- sh -c {shlex.quote(WATCHER)}")
    await_server(process, lambda: "async event FD" in log(), log)
    return process, log


def survives(process, log):
    process.wait(timeout=TIMEOUT)
    assert "IBV_EVENT_DEVICE_FATAL" in log() and "survived\n" in log()


def stop(daemon, ending):
    os.kill(daemon.pid, ending)
    daemon.process.wait(timeout=TIMEOUT)


@pytest.fixture
def hosts(machine):
    """The first has a /tmp of its own, and a /run that only root can write in."""
    host, peer = neighbours(machine)
    installed = os.path.dirname(host.script("command -v spindrift").strip())
    kept = {path.split("/")[2] for path in (installed, str(machine.shell.directory), DAEMON)
            if path.startswith("/tmp/")}
    host.script("chmod 755 /run; mkdir -m 1777 /run/tmp\n" + "".join(
        f"mkdir /run/tmp/{name}; mount --bind /tmp/{name} /run/tmp/{name}\n" for name in kept)
        + "mount --rbind /run/tmp /tmp")
    return host, peer


@PRIVATE
def test_an_engine_stays_for_a_command_that_daemonizes(shell, any_user, launcher):
    shell.share_run_directory()
    process, pid, directory = daemonize(shell, Host(shell, []), launcher)
    assert shell.finish(process, status=7).stderr == ""  # which also waits for its pipes to close
    uses_its_device_and_cleans_up(shell, pid, directory)


@pytest.mark.parametrize("options", ["--iface eth0", "--iface eth0 --in-process",
                                     "--config my.toml"])
def test_so_does_one_on_an_interface(machine, options):
    host, _ = neighbours(machine)
    shell = machine.shell
    shell.share_run_directory()
    (shell.directory / "my.toml").write_text('version = 1\n[[device]]\ninterface = "eth0"')
    process, pid, directory = daemonize(shell, host, f"run {options}")
    shell.finish(process, status=7)
    uses_its_device_and_cleans_up(shell, pid, directory)


@PRIVATE
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_no_signal_to_the_launcher_reaches_what_has_daemonized(shell, launcher, number, kill):
    shell.share_run_directory()
    process, pid, directory = daemonize(shell, Host(shell, []), launcher)
    kill(process.pid, number)
    process.wait(timeout=TIMEOUT)
    shell.finish(process, status=-number)
    uses_its_device_and_cleans_up(shell, pid, directory)


def test_run_leaves_a_background_job_its_device(shell):
    directory = shell.share_run_directory()
    os.mkfifo(shell.directory / "go")
    shell.run("spindrift", "run", "--", "sh", "-c",
              "(cat go; ibv_devinfo >draft; mv draft devices) >/dev/null 2>&1 &")
    (shell.directory / "go").write_text("")
    assert "PORT_ACTIVE" in read_when_there(shell.directory / "devices")
    eventually(lambda: not directory.exists())


@pytest.mark.parametrize("placement", [[], ["--in-process"]], ids=["shared", "in-process"])
def test_a_lab_that_is_killed_ends_its_leftovers_and_cleans_up(shell, placement):
    process = shell.start("spindrift", "lab", *placement, "--", "sh", "-c",
                          "sleep 1000 & echo $!; wait")
    leftover = int(process.stdout.readline())
    process.kill()
    eventually(lambda: not is_running(leftover) and not any(shell.directory.iterdir()))


@pytest.mark.parametrize("launcher", ["run", "lab"])
def test_a_killed_engine_is_cleared_away_after_its_launcher_has_gone(shell, launcher):
    directory = shell.share_run_directory()
    process, pid, _ = daemonize(shell, Host(shell, []), launcher)
    shell.finish(process, status=7)
    os.kill(shell.stat()["engine_pid"], signal.SIGKILL)
    eventually(lambda: not names_in(directory))
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)


@PRIVATE
def test_a_command_outlives_its_keeper(shell, launcher):
    shell.share_run_directory()
    process = shell.start("spindrift", *launcher.split(), "--", "sh", "-c",
                          "echo $PPID; read _; exit 7")
    keeper = int(process.stdout.readline())
    eventually(lambda: os.getsid(keeper) == keeper)
    os.kill(keeper, signal.SIGKILL)
    eventually(lambda: not is_running(keeper))
    shell.finish(process, status=7)
    assert list(shell.directory.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_outlives_its_daemon_and_can_use_the_next(machine, ending):
    host, _ = neighbours(machine)
    options = "--iface eth0 --metrics 9479"
    first = host.daemon(options)
    script = f"{WATCHER}; read _; ibv_devinfo -v"
    process, log = host.watch(f"spindrift run -- sh -c {shlex.quote(script)}")
    eventually(lambda: "async event FD" in log())
    os.kill(first.pid, ending)
    with host.daemon(options):
        eventually(lambda: "survived" in log())
        machine.shell.finish(process, status=1)
    assert "IBV_EVENT_DEVICE_FATAL" in log() and OWN in log() and log().count(LOST) == 1


def test_the_line_about_a_lost_engine_sends_no_sigpipe_to_the_command(shell):
    shell.share_run_directory()
    reader, writer = os.pipe()
    os.close(reader)
    process = shell.start("spindrift", "run", "--", "sh", "-c",
                          "echo; read _", stderr=writer)
    os.close(writer)
    process.stdout.readline()

    def writes():
        with open(f"/proc/{process.pid}/task/{process.pid}/io") as counts:
            return next(line for line in counts if line.startswith("syscw"))

    before = writes()
    os.kill(shell.stat()["engine_pid"], signal.SIGKILL)
    eventually(lambda: process.poll() is not None or writes() != before)
    process.send_signal(signal.SIGTERM)  # a pending SIGPIPE would be passed on before it
    assert process.wait(timeout=TIMEOUT) == -signal.SIGTERM


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("place", ["system", "user", "named", "configured"])
def test_loopback_never_stands_in_for_a_daemon_that_is_down(machine, hosts, place, ending):
    host, _ = hosts
    (machine.shell.directory / "my.toml").write_text(
        'version = 1\nrun_directory = "/run/own"\n[[device]]\ninterface = "eth0"')
    prefix = {"user": AS_NOBODY, "system": []}.get(place, ["env", "SPINDRIFT_RUN_DIR=/run/own"])
    user = Host(machine.shell, [*host.prefix, *prefix])
    stop(user.daemon(), ending)
    if place == "configured":
        user = host
        user.launcher = "spindrift run --config my.toml --"
    else:
        assert "is down" in user.run("spindrift stat", status=1)
    directory = {"system": "/run/spindrift", "user": f"/tmp/spindrift-{NOBODY}"}.get(place,
                                                                                     "/run/own")
    refusal = user.verbs("touch ran", status=1)
    assert f"the daemon of {directory} is down" in refusal and refusal.count("\n") == 1
    assert not (machine.shell.directory / "ran").exists()

    # A lab keeps out of its directory, and each way on that the line names is open.
    assert directory + "\n" not in user.run("spindrift lab -- printenv SPINDRIFT_RUN_DIR")
    assert "127.0.0.1" in user.run("env SPINDRIFT_RUN_DIR=other spindrift run -- ibv_devinfo -v")
    assert "is down" in user.verbs("true", status=1)
    user.run(f"rm -r {refusal.split()[-1]}")
    assert "PORT_ACTIVE" in user.verbs("ibv_devinfo")


def test_nor_does_a_loopback_engine_that_was_already_running(hosts):
    host, _ = hosts
    loopback, _ = watch_events(host, "run")
    with host.daemon():
        assert OWN in host.verbs("ibv_devinfo -v")
    assert "is down" in host.verbs("true", status=1)
    assert "SPINDRIFT_RUN_DIR=/run/spindrift\n" in host.run("spindrift env")
    assert loopback.poll() is None


@pytest.mark.parametrize("variable", ["", "SPINDRIFT_RUN_DIR=run"])
def test_a_daemon_that_never_started_reserves_nothing(hosts, variable):
    host, _ = hosts
    holder, _ = watch_events(host, "run --iface eth0")
    assert "eth0 is held by" in host.run(f"env {variable} spindrift daemon --iface eth0", status=1)
    os.killpg(holder.pid, signal.SIGTERM)
    holder.wait(timeout=TIMEOUT)
    assert "PORT_ACTIVE" in host.run(f"env {variable} spindrift run -- ibv_devinfo")


def test_a_daemon_takes_its_directory_from_a_loopback_engine(machine):
    host, _ = neighbours(machine)
    machine.shell.share_run_directory()
    process, log = watch_events(host, "run")
    daemon, its_log = host.watch("spindrift daemon --iface eth0")
    survives(process, log)
    eventually(lambda: "ready in" in its_log() or daemon.poll() is not None)
    assert OWN in host.verbs("ibv_devinfo -v")


@pytest.mark.parametrize("placement", ["", "--in-process"], ids=["shared", "in-process"])
def test_a_daemon_takes_its_interface_back_from_any_users_command(machine, hosts, placement):
    host, peer = hosts
    stop(host.daemon(), signal.SIGKILL)
    user = Host(machine.shell, [*host.prefix, *AS_NOBODY])
    process, log = watch_events(user, f"run --iface eth0 {placement}")
    # Like the service, it may not send the user a signal.
    service = Host(machine.shell, [*host.prefix, "setpriv", "--bounding-set=-kill"])
    with service.daemon(), peer.daemon():
        survives(process, log)
        rping(host, peer, OWN, count=10)


def test_another_users_daemon_takes_nothing(machine, hosts):
    host, _ = hosts
    user = Host(machine.shell, [*host.prefix, *AS_NOBODY])
    stop(user.daemon(), signal.SIGTERM)
    process, _ = watch_events(host, "run --iface eth0")
    assert "eth0 is held by" in user.run("spindrift daemon --iface eth0", status=1)
    assert len(host.stat()["clients"]) == 1
    assert process.poll() is None
