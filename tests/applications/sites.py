"""Where users run two ends of a job: on one host, or on two. All but `run` lose 1% of packets."""

import json
import shlex
import uuid

from harness import await_server, eventually
from hosts import Host, address, await_path, neighbours

LOSS = """table inet f { chain input { type filter hook input priority 0;
    udp dport 4791 numgen random mod 100 == 0 counter drop; }; }"""
# Like ssh, it skips options and the host's name, and passes on no variable.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec %s env -i HOME="$HOME" PATH=/usr/bin:/bin sh -c "$*"
"""


def requiring(payload):
    return f"--require-traffic {payload} --"


class OneHost:
    """The ends share an engine, whose command line is `launcher`."""

    server_address = "127.0.0.1"

    def __init__(self, machine, launcher):
        self.server = self.client = machine.namespace()
        self.launcher = launcher
        self.is_lossy = "--loss" in launcher
        self.statistics = machine.shell.directory / "stats.json"

    def whole(self, command, payload):
        """Returns the output of a command that starts both ends."""
        recording = f"--stats {self.statistics}" * self.is_lossy
        return self.server.run(
            f"spindrift {self.launcher} {recording} {requiring(payload)} {command}")

    def pair(self, server, client, payload, port=None):
        """The client starts once the server listens on `port`, if there is one."""
        wait = f"until ss -Htln sport = {port} | grep -q .; do kill -0 $!; done" if port else ":"
        return self.whole(shlex.join(["sh", "-ec", f"{server} & {wait}; {client}; wait $!"]),
                          payload)

    def mpi(self, mpi, program, payload):
        return self.whole(f"{mpi.on_one_host()} {program}", payload)

    def has_lost_packets(self):
        return json.loads(self.statistics.read_text())["fabric"]["lost"] > 0


class TwoHosts:
    """`launcher` gives a command its device, at either end."""

    is_lossy = True

    def __init__(self, machine, tools, kind):
        self.wired = neighbours(machine)
        for host in self.wired:
            host.cut_up_runs()
            host.nft(LOSS)
        self.server, self.client = self.wired
        self.addresses = [address(4, 1, number) for number in (1, 2)]
        self.launcher = f"{tools}/spindrift run" + " --iface eth0" * (kind == "interfaces")
        if kind == "daemons":
            for host in self.wired:
                host.daemon()
        elif kind == "tenants":
            self.move_into_containers(machine)
        self.server_address = self.addresses[0]
        for host in (self.server, self.client):
            # UCX would share memory with whoever has booted with it.
            host.script(f"""echo {uuid.uuid4()} >/run/boot_id
                            mount --bind /run/boot_id /proc/sys/kernel/random/boot_id""")
        self.remote_shell = machine.shell.directory / "ssh"
        self.remote_shell.write_text(REMOTE_SHELL % shlex.join(self.client.prefix))
        self.remote_shell.chmod(0o755)

    def move_into_containers(self, machine):
        """Each has a tenant's directory, and a network that lacks the tenant's address."""
        self.server, self.client = containers = machine.namespace(), machine.namespace()
        for end, (host, container) in enumerate(zip(self.wired, containers)):
            tenant, directory = address(4, 1, 11 + end), machine.shell.directory / f"run{end}"
            host.run(f"ip address add {tenant} dev eth0")
            Host(host.shell, [*host.prefix, "env", f"SPINDRIFT_RUN_DIR={directory}"]).configured(
                f'[[device]]\ninterface = "eth0"\n'
                f'[[tenant]]\nname = "blue"\naddresses = ["{tenant}"]\n')
            container.script(f"""mkdir /run/spindrift
                                 mount --bind -o ro {directory}/tenants/blue /run/spindrift""")
        self.server.wire("eth0", self.client, "eth0")
        self.server.attach("eth0", 5, 1)
        self.client.attach("eth0", 5, 2)
        self.addresses = [address(4, 5, number) for number in (1, 2)]
        await_path(self.server, self.client, self.addresses[:1])

    def pair(self, server, client, payload, port=None):
        process, log = self.server.watch(f"{self.launcher} {requiring(payload)} {server}")
        if port:
            await_server(process, lambda: self.server.run(f"ss -Htln sport = {port}"), log)
        output = self.client.run(f"{self.launcher} {requiring(payload)} {client}")
        eventually(lambda: process.poll() is not None)
        assert process.returncode == 0, log()
        return log() + output

    def mpi(self, mpi, program, payload):
        return self.server.run(
            f"{mpi.from_host(self.server_address, self.remote_shell)} -n 2 "
            f"-host {','.join(self.addresses)} {self.launcher} {requiring(payload)} {program}")

    def has_lost_packets(self):
        return any(count for host in self.wired for count in host.nft_counts())
