"""The installed program in a container that has no privilege, and can write only to /dev/shm."""

import json
import re

import pytest
from containers import USER, Container, check_pingpong, installed_at_opt, shell_command
from harness import ROOT, await_server
from hosts import neighbours


@pytest.fixture
def contain(installed):
    def make(host, *mounts, **options):
        return Container(host, [*installed_at_opt(installed.parent), *mounts], **options)

    return make


def test_the_container_has_no_privilege(machine, contain):
    container = contain(machine.namespace())
    status = container.run("cat /proc/self/status")
    assert re.findall(r"Cap\w+:\t(\w+)", status) == ["0" * 16] * 5
    assert {"Pid:\t1", "NoNewPrivs:\t1", "Seccomp:\t2"} <= set(status.splitlines())
    assert f"Uid:\t{USER}\t" in status
    assert "Operation not permitted" in container.run("unshare --user true", status=1)
    assert container.run("find / -maxdepth 2 -type d -writable -print -o -path /proc -prune "
                         "-o ! -readable -prune") == "/dev/shm\n"


@pytest.mark.parametrize("options", ["", "--in-process"])
def test_two_containers_talk_from_their_own_addresses(machine, contain, options):
    """Their image has no providers, and so libibverbs has no directory that lists them."""
    etc = machine.shell.directory / "etc"
    etc.mkdir(mode=0o755)
    check_pingpong(*(contain(host, ("ro", etc, "/etc")) for host in neighbours(machine)), options)


def test_commands_find_each_others_engine_and_leave_nothing(machine, contain):
    output = contain(machine.namespace()).run(shell_command("""
        spindrift run -- env -u SPINDRIFT_RUN_DIR spindrift stat --json 2>/dev/null
        spindrift lab --hosts 32 -- ibv_devinfo -d spindrift31 >/dev/null
        ls -A /dev/shm"""))
    assert [device["name"] for device in json.loads(output)["devices"]] == ["spindrift0"]


def test_perf_and_doctors_report_find_a_place_for_their_files(machine, contain):
    output = contain(machine.namespace()).run(shell_command("""
        spindrift perf write --check --duration 50ms >/dev/null
        spindrift run -- spindrift doctor --report"""))
    assert "/dev/shm/spindrift-report.txt" in output


def test_containers_that_share_dev_shm_do_not_depend_on_each_other(machine, contain):
    """As those of a pod do, and those with --ipc=host. An engine ends with its container."""
    shared = machine.shell.directory / "shm"
    shared.mkdir()
    shared.chmod(0o1777)
    container = contain(machine.namespace(), ("rw", shared, "/dev/shm"))
    command = "spindrift run -- " + shell_command("echo started; read _ || ibv_devinfo")
    both = []
    for _ in range(2):
        both.append(container.start(command))
        assert both[-1].stdout.readline() == "started\n"
    for process in both:
        assert "PORT_ACTIVE" in machine.shell.finish(process).stdout


def test_a_daemon_in_a_sidecar_knows_what_commands_have_carried(machine, contain):
    """Though it cannot see their processes."""
    pod, _ = neighbours(machine)
    pod.run("mkdir -m 777 volume")
    container = contain(pod, ("rw", machine.shell.directory / "volume", "/run/spindrift"),
                        variables=["TMPDIR=/dev/shm"])
    daemon, log = container.watch("spindrift daemon --iface eth0")
    await_server(daemon, lambda: "ready in /run/spindrift" in log(), log)
    run = "spindrift run --require-traffic 100K --"
    output = container.run(f"{run} pair ibv_rc_pingpong -g 0 -c -n 100")
    assert "100 iters" in output and "spindrift:" not in output
    container.run(f"{run} ibv_devinfo", status=1)


def test_the_cdi_file_sets_the_variables_that_run_does(machine, contain):
    """The bundle has its libraries in lib/, and this installation may have them a level down."""
    printed = contain(machine.namespace()).run("env SPINDRIFT_RUN_DIR=/run/spindrift spindrift env")
    printed = re.sub("(?m)^ASAN_OPTIONS=.*", "", printed)
    listed = re.findall(r"(?m)^ +- (\w+=.*)", (ROOT / "config/cdi.yaml").read_text())
    assert re.sub(r"/lib[^/]*(/[^/]+)?/spindrift/", "/lib/spindrift/", printed).split() == listed


def test_an_engine_in_process_says_that_it_needs_sysfs(machine):
    host = machine.namespace()
    host.run("mount -t tmpfs none /sys")
    assert "without /sys/devices/system/cpu; mount sysfs" in host.run(
        "spindrift run --in-process -- ibv_rc_pingpong", status=1)


def test_an_engine_in_process_loads_none_of_the_hosts_dpdk_drivers(shell):
    """Even where the application has the shared DPDK, as SPDK does."""
    program = """import ctypes, pyverbs.device
ctypes.CDLL("librte_eal.so")
pyverbs.device.Context(name="spindrift0")
print(open("/proc/self/maps").read())"""
    maps = shell.run("spindrift", "run", "--in-process", "--", "/usr/bin/python3", "-c",
                     program).stdout
    assert "libspindrift-engine" in maps and "librte_eal" in maps
    assert not re.findall(r"librte_(?:net|bus)_\w+|libbpf", maps)
