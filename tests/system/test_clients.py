"""One client's end, or its nonsense, is no other's concern."""

import contextlib
import errno
import os
import random
import signal
import socket
import struct
from pathlib import Path

from harness import TIMEOUT, eventually, total

OPEN, CREATE_DOMAIN = 1, 3
NEEDING_A_DEVICE_OR_CHANNEL = [*range(1, 15), *range(18, 31), 32]


def resources(pid):
    rings = Path(f"/proc/{pid}/maps").read_text().count("spindrift-rings")
    return len(os.listdir(f"/proc/{pid}/fd")), rings


def test_a_killed_client_is_cleaned_up_while_others_go_on(shell):
    shell.share_run_directory()
    lab = shell.hold("lab", "--loss", "1%")
    engine = shell.stat()["engine_pid"]
    descriptors, _ = resources(engine)

    def start(*program):
        return shell.start("spindrift", "run", "--", "pair", *program, "-F", "--run_infinitely")

    def sprayed_clients():
        return {client["pid"] for client in shell.stat()["clients"]
                if client["sprayed_queue_pairs"]}

    def flows(counter):
        before = total(shell.stat(), counter)
        return eventually(lambda: total(shell.stat(), counter) > before + 100)

    def kill(pair):
        for pid in pair:
            with contextlib.suppress(ProcessLookupError):  # `pair` ends one when the other dies
                os.kill(pid, signal.SIGKILL)

    start("ib_write_bw")
    assert flows("rx_write_requests")
    victims = sprayed_clients()
    start("ib_read_bw")
    assert flows("rx_read_requests")
    bystanders = sprayed_clients() - victims
    assert len(victims) == len(bystanders) == 2

    kill(victims)
    eventually(lambda: sprayed_clients() == bystanders)
    assert flows("rx_read_requests")

    kill(bystanders)
    eventually(lambda: resources(engine)[1] == 0 and resources(engine)[0] <= descriptors)
    shell.run("spindrift", "run", "--", "pair", "ibv_rc_pingpong", "-g", "0", "-c")
    shell.finish(lab)


def test_nonsense_on_the_control_socket_is_refused(shell):
    directory = shell.share_run_directory()
    lab = shell.hold("lab")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
        control.settimeout(TIMEOUT)
        control.connect(str(directory / "control"))

        def ask(operation, body=b"", version=5):
            control.send(struct.pack("=HHI", version, operation, 0) + body)
            return struct.unpack_from("=i", control.recv(512))[0]

        assert ask(CREATE_DOMAIN, version=1) == errno.EPROTONOSUPPORT
        assert ask(999) == errno.EOPNOTSUPP
        assert ask(CREATE_DOMAIN) == errno.EINVAL
        assert ask(OPEN, b"x" * 72) == errno.ENODEV
        assert ask(OPEN, b"spindrift0") != 0  # it brings no arena
        noise = random.Random(1)
        for _ in range(2000):
            operation = noise.choice(NEEDING_A_DEVICE_OR_CHANNEL)
            assert ask(operation, noise.randbytes(noise.randrange(600))) != 0
        control.send(b"x")
        assert control.recv(512) == b""
    shell.run("spindrift", "run", "--", "pair", "ibv_rc_pingpong", "-g", "0", "-c")
    shell.finish(lab)
