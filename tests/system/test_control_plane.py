"""The control plane works while the cores go on. CI also runs these under ThreadSanitizer."""

import json
import os
import signal

from harness import TIMEOUT, assert_passed, eventually
from hosts import Transfer, address, neighbours

TWO_CORES = "--iface eth0 --cores 2"


def hold(host, count):
    """Returns the pid of a program that has so many queue pairs."""
    holder = host.start(f"{host.launcher} control-load hold {count}")
    return int(holder.stdout.readline())


def listed_by(host, pid):
    rows = json.loads(host.run("spindrift stat --json --by qp"))["rows"]
    return [row for row in rows if row["pid"] == pid]


def test_cores_carry_traffic_while_control_calls_race_it(machine):
    server, client = neighbours(machine)
    with server.daemon(TWO_CORES), client.daemon(TWO_CORES), Transfer(server, client) as transfer:
        racers = [server.start(f"{server.launcher} {command}") for command in (
            "verbs-tests [race]", "verbs-tests [race]", "verbs-tests [ud]~[large]")]
        registrar = server.start(f"{server.launcher} control-load register 2000")
        rounds = 0
        while rounds < 2 or any(racer.poll() is None for racer in racers):
            rounds += 1
            holder = hold(server, 300)
            server.script(f"""ip address add {address(4, 1, 77)}/24 dev eth0
                spindrift stat --by qp; spindrift stat --by path
                spindrift capture --count 100 --output /dev/null
                ip neighbour flush all; ip address del {address(4, 1, 77)}/24 dev eth0""")
            os.kill(holder, signal.SIGKILL)
        for racer in racers:
            assert_passed(machine.shell.finish(racer).stdout)
        machine.shell.finish(registrar)
        transfer.goes_on()


def test_cores_list_and_tear_down_in_slices(machine):
    count = 3000
    host, _ = neighbours(machine)
    with host.daemon(TWO_CORES):
        def messages():
            return sum(core["control_messages"] for core in host.stat()["cores"])

        holder = hold(host, count)
        before = messages()
        listed = listed_by(host, holder)
        assert len({qp["number"] for qp in listed}) == len(listed) == count
        assert all(qp["state"] == "RTS" and qp["peer_number"] == qp["number"] for qp in listed)
        assert sum(qp["core"] for qp in listed) == count / 2
        # Both that listing and the count itself take a message for each slice.
        assert 2 * count / 128 <= messages() - before < count / 10
        os.kill(holder, signal.SIGKILL)
        eventually(lambda: not host.stat()["clients"])
        assert [core["queue_pairs"] for core in host.stat()["devices"][0]["cores"]] == [0, 0]


def test_cores_go_on_beside_one_whose_client_has_stalled(machine):
    host, _ = neighbours(machine)
    with host.daemon(TWO_CORES):
        assert_passed(host.verbs("extension-tests [stall]", timeout=2 * TIMEOUT))
