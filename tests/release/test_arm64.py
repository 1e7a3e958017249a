"""The arm64 build, under qemu-user."""

import json
import re
import subprocess

import pytest
from harness import ROOT, TIMEOUT, assert_passed, cases, memif

BUILD = ROOT / "build-arm64"
EMULATED = ["qemu-aarch64", "-L", BUILD / "sysroot"]


@pytest.fixture(scope="module", autouse=True)
def built():
    subprocess.run([ROOT / "tools/build-arm64", "--tests"], check=True, timeout=2400)


@pytest.mark.parametrize("name, tags", cases("unit", "sim", "property"))
def test_unit(shell, name, tags):
    shell.environment["SPINDRIFT_TEST_SEEDS"] = "50"
    done = shell.run(*EMULATED, BUILD / "tests/unit-tests", name, timeout=8 * TIMEOUT)
    assert_passed(done.stdout)


def test_the_icrc_is_summed_with_pmull_or_the_crc_instructions(shell):
    shell.run(*EMULATED, "-d", "in_asm", "-D", "trace", BUILD / "tests/unit-tests", "[wire]")
    # QEMU may show an instruction as its word: these are PMULL's, and CRC32X's.
    assert re.search(r"pmull|crc32x|\b[04]e[ef].e[0-3]..\b|\b9a[cd].4[c-f]..\b",
                     (shell.directory / "trace").read_text())


@pytest.mark.parametrize("options", [["write"], ["read"], ["send"], ["write", "--transport=plain"],
                                     ["storage"]], ids=" ".join)
@pytest.mark.parametrize("arm_role", ["server", "client"])
def test_an_arm64_engine_and_an_x86_one_exchange_checked_data(shell, arm_role, options):
    def perf(role, *words):
        emulated = [*EMULATED, BUILD / "apps/spindrift/spindrift"]
        program = emulated if role == arm_role else ["spindrift"]
        return shell.start(*program, "perf", *words, "--", "--vdev", memif(shell, role))

    server = perf("server", "--server", "--once", "--listen=127.0.0.1", "--port=0")
    port = re.search(r"TCP port (\d+)", server.stderr.readline())[1]
    client = perf("client", *options, "--check", "--json", "--duration=2s", "--client=127.0.0.1",
                  f"--port={port}")
    report = json.loads(shell.finish(client).stdout)
    shell.finish(server)
    assert "memif" in report["port"] and report["total"]["checked_bytes"] > 1 << 20
