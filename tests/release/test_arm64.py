"""The arm64 build, under qemu-user."""

import json
import re
import shlex
import subprocess

import pytest
from harness import ROOT, TIMEOUT, assert_passed, cases, new_key
from independent import check_exported_write

BUILD = ROOT / "build-arm64"
EMULATED = ["qemu-aarch64", "-L", BUILD / "sysroot"]


@pytest.fixture(scope="module", autouse=True)
def built():
    subprocess.run([ROOT / "tools/build-arm64", "--tests"], check=True, timeout=2400)


# qemu-user has no process_vm_readv. A skip would be taken for a missing privilege.
@pytest.mark.parametrize("name, tags", [case for case in cases("unit", "sim", "property")
                                        if "[process_vm]" not in case.values[1]])
def test_unit(shell, name, tags):
    shell.environment["SPINDRIFT_TEST_SEEDS"] = "50"
    done = shell.run(*EMULATED, BUILD / "tests/unit-tests", name, timeout=8 * TIMEOUT)
    assert_passed(done.stdout)


def test_what_arm64_has_sealed_is_decrypted_independently(shell):
    check_exported_write(shell, *EMULATED, BUILD / "tests/unit-tests")


def test_the_icrc_is_summed_with_pmull_or_the_crc_instructions(shell):
    shell.run(*EMULATED, "-d", "in_asm", "-D", "trace", BUILD / "tests/unit-tests", "[wire]")
    # QEMU may show an instruction as its word: these are PMULL's, and CRC32X's.
    assert re.search(r"pmull|crc32x|\b[04]e[ef].e[0-3]..\b|\b9a[cd].4[c-f]..\b",
                     (shell.directory / "trace").read_text())


@pytest.mark.parametrize("waiting", [[], ["-e"]], ids=["polling", "blocking"])
def test_a_stock_arm64_program_runs_on_the_installed_provider(shell, waiting):
    """The engine is x86's, since qemu-user cannot reach another process's memory."""
    shell.run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", shell.directory / "arm")
    shim = next(shell.directory.glob("arm/**/libspindrift-shim.so"))
    output, stats = shell.lab(
        ["--loss", "2%"], "pair", "env", "-u", "LD_PRELOAD", *EMULATED,
        "-E", f"LD_PRELOAD={shim}:{BUILD}/tests/libunknown-ioctl.so",
        "-E", f"RDMAV_DRIVERS={shim.parent}/libspindrift",
        BUILD / "sysroot/usr/bin/ibv_rc_pingpong", "-g", "0", "-c", "-n", "500", *waiting)
    assert "500 iters" in output and stats["fabric"]["lost"] > 0


@pytest.mark.parametrize("options", [["write"], ["read"], ["send"], ["write", "--transport=plain"],
                                     ["write", "--service=srd"], ["write", "--key=key"],
                                     ["read", "--key=key"]], ids=" ".join)
@pytest.mark.parametrize("arm_role", ["server", "client"])
def test_an_arm64_engine_and_an_x86_one_exchange_checked_data(machine, arm_role, options):
    """Over a TAP, since qemu-user has no af_packet rings, and memif's differ between the two."""
    host = machine.namespace()
    host.script("ip tuntap add tap0 mode tap multi_queue; ip link set tap0 up")

    def perf(role, *words):
        program, port = ["spindrift"], "net_af_packet0"
        if role == arm_role:
            program, port = [*EMULATED, BUILD / "apps/spindrift/spindrift"], "net_tap0"
        return host.start(shlex.join(map(str, [*program, "perf", *words, "--",
                                               "--vdev", f"{port},iface=tap0"])))

    new_key(machine.shell)
    key = [option for option in options if option.startswith("--key")]
    server = perf("server", "--server", "--once", "--listen=127.0.0.1", *key)
    assert any("waiting for clients" in line for line in server.stderr)
    client = perf("client", *options, "--check", "--json", "--duration=2s",
                  "--mtu=1024", "--client=127.0.0.1")
    report = json.loads(machine.shell.finish(client).stdout)
    machine.shell.finish(server)
    assert report["port"] == ("net_tap" if arm_role == "client" else "net_af_packet")
    assert report["total"]["checked_bytes"] > 1 << 20 and report["encrypted"] == bool(key)
