"""QEMU's live migration over rdma:, of a guest that keeps dirtying its memory."""

import json
import random
import socket
import struct
from pathlib import Path

import pytest
from harness import TIMEOUT, await_server, eventually

MIB = 1 << 20
MEMORY = 128 * MIB
# The pattern lies from START to END, and the guest counts in a word of every STRIDE bytes of it.
# The rest is mostly zero, for which QEMU sends a message in place of the pages.
START, END, STRIDE = 16 * MIB, 80 * MIB, MIB // 4
PATTERN = random.Random(1).randbytes(END - START)
URI = "rdma:127.0.0.2:4444"
BOTH_ENDS = f"""
qemu="qemu-system-x86_64 -accel tcg -m {MEMORY}B -nodefaults -display none -kernel guest"
$qemu -qmp unix:source,server=on -device loader,file=pattern,addr={START},force-raw=on &
$qemu -qmp unix:destination,server=on -S -incoming defer && wait $!"""


class Qemu:
    """One end, through its QMP socket."""

    def __init__(self, lab, path):
        self.dump = path.with_suffix(".memory")
        with socket.socket(socket.AF_UNIX) as connection:
            await_server(lab, lambda: connection.connect_ex(str(path)) == 0)
            connection.settimeout(TIMEOUT)
            self.stream = connection.makefile("rw")
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.stream,
              flush=True)
        for reply in map(json.loads, self.stream):
            assert "error" not in reply, reply
            if "return" in reply:
                return reply["return"]
        pytest.fail(f"QEMU ended during {command}")

    def memory(self, start, end):
        self.ask("pmemsave", val=start, size=end - start, filename=str(self.dump))
        return self.dump.read_bytes()

    def laps(self):
        """How often the guest has been over all of its words."""
        now = self.memory(END - STRIDE, END - STRIDE + 4)
        return (struct.unpack("<I", now)[0] - struct.unpack_from("<I", PATTERN, -STRIDE)[0]) % 2**32

    def await_migration(self):
        ended = ("completed", "failed", "cancelled")
        eventually(lambda: self.ask("query-migrate").get("status") in ended)
        outcome = self.ask("query-migrate")
        assert outcome["status"] == "completed", outcome


def build_guest(shell):
    shell.run("as", "--32", "-o", "guest.o", f"--defsym=START={START}", f"--defsym=END={END}",
              f"--defsym=STRIDE={STRIDE}", Path(__file__).with_name("restless_guest.s"))
    shell.run("ld", "-m", "elf_i386", "--nmagic", "-Ttext=0x100000", "-o", "guest", "guest.o")
    (shell.directory / "pattern").write_bytes(PATTERN)


@pytest.mark.parametrize("pin_all", [False, True], ids=["registered on demand", "rdma-pin-all"])
def test_live_migration(shell, pin_all):
    build_guest(shell)
    lab = shell.start("spindrift", "lab", "--loss", "1%", "--require-traffic", len(PATTERN),
                      "--stats", "stats.json", "--", "sh", "-c", BOTH_ENDS)
    source, destination = (Qemu(lab, shell.directory / end) for end in ("source", "destination"))
    if pin_all:
        source.ask("migrate-set-capabilities",
                   capabilities=[{"capability": "rdma-pin-all", "state": True}])
    destination.ask("migrate-incoming", uri=URI)
    laps_before = eventually(source.laps)
    source.ask("migrate", uri=URI)
    source.await_migration()
    destination.await_migration()

    # Both are stopped now. The guest ran meanwhile, so its pages had to be sent again.
    laps = destination.laps()
    assert laps > laps_before
    arrived = destination.memory(0, MEMORY)
    # Inside the assertion, a difference would have pytest print all of it.
    is_same = arrived == source.memory(0, MEMORY)
    assert is_same
    assert [at for at in range(0, len(PATTERN), STRIDE)
            if arrived[START + at + 4:START + at + STRIDE] != PATTERN[at + 4:at + STRIDE]] == []

    destination.ask("cont")
    eventually(lambda: destination.laps() > laps)
    for end in (source, destination):
        end.ask("quit")
    shell.finish(lab)
    assert json.loads((shell.directory / "stats.json").read_text())["fabric"]["lost"] > 0
