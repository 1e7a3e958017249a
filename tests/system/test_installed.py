"""What comes with the program: the unit, the manual page, completion, the DPU's profile."""

import json
import re
import shlex
import socket
from pathlib import Path

import pytest
from harness import AS_NOBODY, BUILD, ROOT, TIMEOUT, eventually, memif, shared_file
from hosts import Host, address, exchange, neighbours, on_this_machine

ENDS = address(4, 1, 1), address(4, 1, 2)


@pytest.fixture
def unit(installed):
    text = (installed.parent / "lib/systemd/system/spindrift.service").read_text()
    return re.sub(r"(ExecStart|ExecReload)=\S+", rf"\1={installed}/spindrift", text)


def commands(shell):
    return re.findall(r"(?m)^  ([a-z]+) ", shell.run("spindrift", "--help").stdout)


def test_systemd_accepts_the_unit_and_finds_it_hardened(shell, unit):
    (shell.directory / "spindrift.service").write_text(unit)
    assert "spindrift" not in shell.run("systemd-analyze", "verify", "./spindrift.service").stderr
    shell.run("systemd-analyze", "security", "--offline=true", "--threshold=35",
              "./spindrift.service")


def test_systemd_accepts_the_agents_unit(shell, installed):
    text = (installed.parent / "lib/systemd/system/spindrift-agent@.service").read_text()
    unit = shell.directory / "spindrift-agent@function.service"
    unit.write_text(re.sub(r"ExecStart=\S+", f"ExecStart={installed}/spindrift", text))
    assert "spindrift" not in shell.run("systemd-analyze", "verify", "--man=no", unit).stderr
    shell.run("systemd-analyze", "security", "--offline=true", "--threshold=35", unit)


@pytest.mark.parametrize("driver", ["socket", "af_packet", "af_xdp"])
def test_the_units_capabilities_are_enough_also_after_a_crash(machine, unit, driver):
    server, client = neighbours(machine)
    server.cut_up_runs()
    kept = re.search("CapabilityBoundingSet=(.*)", unit)[1].lower().replace("cap_", ",+").split()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(machine.shell.directory / "notify"))
        manager.settimeout(TIMEOUT)
        bounded = Host(machine.shell, [*client.prefix, "env", "NOTIFY_SOCKET=notify", "setpriv",
                                       f"--bounding-set=-all{''.join(kept)}", "--no-new-privs"])
        killed = bounded.daemon(f"--iface eth0 --driver {driver}")
        client.script(f"kill -9 {killed.pid}")
        killed.process.wait(timeout=TIMEOUT)
        with server.daemon(), bounded.daemon(f"--iface eth0 --driver {driver}"):
            assert [manager.recv(100) for _ in range(2)] == [b"READY=1"] * 2
            assert client.stat()["devices"][0]["sees_ipv4_identification"]
            for user in ([], AS_NOBODY):
                client.launcher = shlex.join([*user, "spindrift", "run", "--"])
                exchange(server, client, "ibv_rc_pingpong -c -e -n 100", ENDS)


def test_the_manual_page_has_every_command_and_only_real_options(shell, installed):
    page = shell.run("env", "MANWIDTH=200", "man", "--warnings", "--local-file",
                     shared_file(installed, "man/man1/spindrift.1"))
    assert page.stderr == ""
    for command in commands(shell):
        [usage] = re.findall(rf"(?m)^ {{7}}{command} (?:[\[(sf]|--).*", page.stdout)
        helped = shell.run("spindrift", command, "--help").stdout
        assert [name for name in re.findall(r"--[\w-]+", usage) if name not in helped] == []


def test_completion(shell, installed):
    def offers(*words):
        return shell.run("bash", "-c", 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
                         'COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}; '
                         '_spindrift spindrift; echo "${COMPREPLY[@]}"',
                         shared_file(installed, "bash-completion/completions/spindrift"),
                         "spindrift", *words).stdout.split()

    assert offers("") == ["--help", "--version", *commands(shell)]
    assert offers("d") == ["daemon", "doctor"]
    assert offers("lab", "--fail") == ["--fail-path", "--fail-link"]
    assert offers("run", "--driver", "") == ["socket", "af_packet", "af_xdp"]
    assert offers("agent", "--user", "nobod") == ["nobody"]
    assert offers("stat", "--by", "p") == ["peer", "path"]
    assert offers("capture", "--output", "") == offers("run", "--", "ls", "--he") == []


def test_nothing_is_compiled_for_this_processor_alone():
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        assert not re.search(r"-m(arch|cpu|tune)=native", entry["command"])


@pytest.mark.long
def test_the_dpu_profile_holds_ten_thousand_queue_pairs_in_256_mib(machine):
    server, client = machine.namespace(), machine.namespace()
    for role, own in zip(("server", "client"), ENDS):
        profile = on_this_machine(ROOT / "config/dpu-arm.toml", memif(machine.shell, role))
        if role == "server":  # the test's machine has no CPU to spare for the peer
            profile = re.sub(r"(?m)^(cpus|idle) = .*", "", profile)
        (machine.shell.directory / role).write_text(profile.replace("192.0.2.1", own))
    _, log = server.watch("spindrift daemon --config server")
    eventually(lambda: "ready in" in log())
    with client.daemon("--config client") as daemon:
        eventually(lambda: server.stat()["devices"][0]["state"] == "up")
        writes = "spindrift run -- ib_write_bw -F -x 0 -q 10000 -s 4096 -t 16 -n 16 -u 20"
        listener, _ = server.watch(writes)  # it prints more than a pipe holds
        eventually(server.is_listening)
        client.run(f"{writes} {ENDS[0]}")
        machine.shell.finish(listener)
        assert server.counter("rx_write_requests") == 160_000
        status = Path(f"/proc/{daemon.pid}/status").read_text()
        peak = sum(int(re.search(rf"{name}:\s+(\d+)", status)[1])
                   for name in ("VmHWM", "HugetlbPages"))
        print(f"{peak / 1024:.0f} MiB")
        assert len(client.stat()["devices"][0]["cores"]) == 1 and peak < 256 * 1024
