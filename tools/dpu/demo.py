"""Boots a guest on an emulated card, and runs the demonstration there, or else COMMAND.

COMMAND runs under `spindrift run`, as an ordinary user, in the current directory. Its input, output
and status are this command's. The status is 125 if the guest could not be set up. The guest is
192.0.2.11, and a Spindrift peer across a router is 198.51.100.1.
"""

import argparse
import contextlib
import re
import shlex
import subprocess
import sys
from functools import partial

from . import command
from .guest import Guest
from .places import PATIENCE_SECONDS, Failure, Service, wait_for
from .rig import PEER, Rig

RUN = ("spindrift", "run", "--")
TENANT = "guest"


def start_peer(rig: Rig, text: str) -> Service:
    server = Service(rig.peer.place, rig.files.logs / "server.log", *RUN, "sh", "-c", text)
    rig.callback(server.kill)
    wait_for("the peer's command to listen", lambda: server.has_ended() or rig.peer_listens())
    if server.process.returncode:
        raise Failure(f"the peer's command ended with status {server.process.returncode}")
    return server


def demonstrate(rig: Rig, guest: Guest) -> None:
    def row(*cells: object) -> None:
        print("{:<40}{:>10}{:>12}{:>12}{:>8}".format(*cells), flush=True)

    def counters() -> list[int]:
        card, peer = rig.card.device(TENANT)["counters"], rig.peer.device()["counters"]
        return [card["host_fetched_bytes"], card["host_stored_bytes"],
                card["spray_resent"] + peer["spray_resent"]]

    print(guest.user.run(*RUN, "sh", "-c", "id; uname -sr; ibv_devices"))
    print("Stock programs in the guest talk to the peer. The card fetches and stores the guest's\n"
          "memory across the PCI function. All of it is emulated, so no speed is shown.\n")
    row("In the guest", "Payload", "Fetched", "Stored", "Resent")
    for title, server, client, payload in (
        ("ib_write_bw, 200 of 64 KiB", "ib_write_bw -F -n 200 -t 16", PEER, 200 * 65536),
        ("ib_read_bw, 200 of 64 KiB", "ib_read_bw -F -n 200 -t 16", PEER, 200 * 65536),
        ("ibv_rc_pingpong, 100 of 4 KiB, checked", "ibv_rc_pingpong -g 0 -c -e -n 100", PEER,
         2 * 100 * 4096),
        ("rping, 50 of 32 KiB, checked", "rping -V -C 50 -S 32768", f"-c -a {PEER}",
         2 * 50 * 32768),
    ):
        before = counters()
        peer = start_peer(rig, server + " -s" * server.startswith("rping"))
        output = guest.user.run(*RUN, *shlex.split(f"{server} {client}"))
        if peer.process.wait(PATIENCE_SECONDS) != 0 or "invalid data" in output + peer.log():
            raise Failure(f"{server} failed:\n{output}")
        row(title, payload, *(after - earlier for after, earlier in zip(counters(), before)))


def percentage(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%", text):
        raise argparse.ArgumentTypeError(f"bad value {text!r}; expected a percentage, such as 1%")
    return float(text[:-1])


def work(options: argparse.Namespace, rig: Rig) -> int:
    loss = options.loss if options.loss is not None else 0 if options.command else 1
    if not options.command:
        print(f"Booting a guest on an emulated card. Its link loses {loss:g}%.\n", flush=True)
    rig.wire_up(TENANT)
    if loss:
        rig.lose(loss)
    key = rig.new_key() if options.encrypt else None
    rig.start_card(key, **{TENANT: 'dma_device = "dma_skeleton0"' * options.dma})
    rig.peer.start(key=key)
    guest = rig.boot(TENANT)
    guest.await_boot()
    guest.start_agent()
    if not options.command:
        demonstrate(rig, guest)
        return 0
    if options.peer:
        start_peer(rig, options.peer)
    place = guest.root if options.root else guest.user
    with subprocess.Popen([*place.prefix, *RUN, *options.command]) as running:
        while running.poll() is None:
            if guest.qemu.has_ended():
                running.kill()
                raise Failure("the guest has stopped")
            with contextlib.suppress(subprocess.TimeoutExpired):
                running.wait(0.2)
    return running.returncode


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/demo-dpu", usage="%(prog)s [OPTION]... [-- COMMAND [ARGUMENT]...]",
        description=__doc__, allow_abbrev=False)
    parser.add_argument("--peer", metavar="SERVER",
                        help="start this shell command on the peer, and wait until it listens")
    parser.add_argument("--loss", type=percentage, metavar="P%",
                        help="each way, to the peer (1%% in the demonstration, or else none)")
    parser.add_argument("--encrypt", action="store_true", help="the card and the peer have a key")
    parser.add_argument("--dma", action="store_true", help="copy with DPDK's skeleton DMA driver")
    parser.add_argument("--root", action="store_true", help="run COMMAND as the guest's root")
    command.add_options(parser)
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:end])
    options.command = words[end + 1:]
    if not options.command and (end < len(words) or options.peer or options.root):
        parser.error("expected a command after --")
    return command.on_a_rig(parser.prog, options, partial(work, options))
