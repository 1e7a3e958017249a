"""Test hosts: network namespaces with a /run of their own, which end with the test."""

import itertools
import json
import os
import re
import shlex
import subprocess

import pytest
from harness import TIMEOUT, await_server, eventually

# .ci/run points this at a build with ThreadSanitizer.
DAEMON = os.environ.get("SPINDRIFT_TEST_DAEMON", "spindrift")
SET_UP = """mount -t tmpfs tmpfs /run; ip link set lo up; hostname host$$
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; echo $$; exec sleep infinity"""
logs = itertools.count()


class Host:
    """Commands are strings, split as a shell would."""

    def __init__(self, shell, prefix):
        self.shell = shell
        self.prefix = prefix
        self.launcher = "spindrift run --"

    def start(self, command, **options):
        return self.shell.start(*self.prefix, *shlex.split(command), **options)

    def run(self, command, status=0, timeout=TIMEOUT):
        done = self.shell.finish(self.start(command), status, timeout)
        return done.stdout + done.stderr

    def script(self, text):
        return self.run(f"bash -ec {shlex.quote(text)}")

    def watch(self, command):
        """Starts a command, and returns it and a function that gives its output so far."""
        log = self.shell.directory / f"log{next(logs)}"
        with log.open("w") as file:
            return self.start(command, stdout=file, stderr=subprocess.STDOUT), log.read_text

    def namespace(self):
        """A new host on the same kernel."""
        holder = self.start(f"unshare --net --mount --uts bash -ec {shlex.quote(SET_UP)}")
        pid = holder.stdout.readline().strip()
        assert pid.isdigit(), pid + holder.stderr.read()
        return Namespace(self, pid)

    def verbs(self, command, status=0, timeout=TIMEOUT):
        return self.run(f"{self.launcher} {command}", status, timeout)

    def daemon(self, options="--iface eth0"):
        return Daemon(self, options)

    def configured(self, text):
        path = self.shell.directory / f"config{next(logs)}.toml"
        path.write_text(f"version = 1\n{text}")
        return self.daemon(f"--config {path}")

    def stat(self):
        return json.loads(self.run("spindrift stat --json"))

    def counter(self, name):
        return sum(device["counters"][name] for device in self.stat()["devices"])

    def gid_index(self, address):
        return eventually(lambda: [gid["index"] for gid in self.stat()["devices"][0]["gids"]
                                   if gid["address"] == address])[0]

    def has_cm_listener(self):
        return self.stat()["cm"].get("listeners")

    def is_listening(self):
        return self.run("ss -Htln sport = 18515")

    def nft(self, rules):
        self.run(f"nft {shlex.quote(rules)}")

    def nft_counts(self):
        """Of the packets that each rule with a counter has seen."""
        return [int(count) for count in re.findall(r"counter packets (\d+)",
                                                   self.run("nft list ruleset"))]


class Namespace(Host):
    def __init__(self, machine, pid):
        super().__init__(machine.shell, [*machine.prefix, "nsenter", f"--target={pid}", "--net",
                                         "--mount", "--uts", f"--wdns={machine.shell.directory}"])
        self.pid = pid

    def attach(self, interface, subnet, host):
        self.script(f"""ip address add {address(4, subnet, host)}/24 dev {interface}
                        ip address add {address(6, subnet, host)}/64 dev {interface} nodad
                        ip link set {interface} up""")

    def wire(self, interface, other, its_interface, mtu=1500):
        self.run(f"ip link add {interface} mtu {mtu} type veth "
                 f"peer name {its_interface} netns {other.pid} mtu {mtu}")

    def cut_up_runs(self):
        """A veth passes a run on whole, which no wire does. A router's rules want packets."""
        self.run("ethtool --offload eth0 tx-udp-segmentation off")

    def route(self, subnet, gateway):
        self.script(f"""ip route replace default via {address(4, subnet, gateway)}
                        ip route replace default via {address(6, subnet, gateway)}""")

    def forward(self):
        self.run("sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 "
                 "net.ipv4.fib_multipath_hash_policy=1 net.ipv6.fib_multipath_hash_policy=1 "
                 "net.ipv4.conf.all.rp_filter=0")
        self.nft("table inet f { chain forward { type filter hook forward priority 0; }; }")

    def filter(self, rule):
        self.nft(f"add rule inet f forward {rule}")


class Daemon:
    def __init__(self, host, options):
        self.host = host
        self.process, self.log = host.watch(f"{DAEMON} daemon {options}")
        await_server(self.process, lambda: ": ready in" in self.log(), self.log)
        self.pid = eventually(self.when_up)

    def when_up(self):
        stats = self.host.stat()
        return all(device["state"] == "up" for device in stats["devices"]) and stats["engine_pid"]

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if self.process.poll() is None:
            self.host.script(f"kill {self.pid}")
        status = self.process.wait(timeout=TIMEOUT)
        print(self.log())
        assert kind or status == 0


class Transfer:
    """Checked traffic that goes on for as long as the block."""

    def __init__(self, server, client):
        self.server = server
        self.processes = [server.watch(f"{server.launcher} rping -s -V -S 20000")]
        eventually(server.has_cm_listener)
        self.processes.append(
            client.watch(f"{client.launcher} rping -c -V -S 20000 -a {address(4, 1, 1)}"))

    def goes_on(self):
        goal = self.server.counter("rx_send_requests") + 200
        eventually(lambda: self.has_ended() or self.server.counter("rx_send_requests") > goal)
        assert not self.has_ended(), [log() for _, log in self.processes]

    def has_ended(self):
        return any(process.poll() is not None for process, _ in self.processes)

    def __enter__(self):
        self.goes_on()
        return self

    def __exit__(self, kind, *_):
        if not kind:
            self.goes_on()
        self.end()

    def end(self):
        for process, _ in self.processes:
            process.terminate()
            process.wait(timeout=TIMEOUT)


def this_machine(shell):
    """On which to make test hosts."""
    trial = subprocess.run(["unshare", "--net", "--mount", "true"], timeout=TIMEOUT)
    if os.geteuid() != 0 or trial.returncode != 0:
        pytest.skip("needs root, to make network namespaces")
    return Host(shell, [])


def on_this_machine(example, port):
    """Its text, with one of this machine's CPUs, a virtual port, and no need of hugepages."""
    text = example.read_text().replace("hugepages = true", "hugepages = false")
    text = re.sub(r"(?m)^cpus = .*", f"cpus = [{min(os.sched_getaffinity(0))}]", text)
    return re.sub(r"(?m)^dpdk = .*", f'dpdk = "{port}"', text)


def address(family, subnet, host):
    """From the ranges for benchmarks and for documents."""
    return f"198.18.{subnet}.{host}" if family == 4 else f"2001:db8:{subnet}::{host}"


def await_path(server, client, addresses=(address(4, 1, 1), address(6, 1, 1))):
    """A new link takes up to a second to carry IPv6. Both hosts then forget their neighbours."""
    for each in addresses:
        client.script(f"until ping -c 1 -W 0.1 {each}; do :; done")
    for host in (server, client):
        # Or the link-local address would appear under a running program, as a new GID.
        eventually(lambda: host.run("ip -6 address show scope link"))
        host.run("ip neighbour flush all")


def neighbours(machine, mtu=1500):
    """Hosts 1 and 2 of subnet 1."""
    server, client = machine.namespace(), machine.namespace()
    server.wire("eth0", client, "eth0", mtu)
    server.attach("eth0", 1, 1)
    client.attach("eth0", 1, 2)
    await_path(server, client)
    return server, client


def routed(machine, mtu=1500):
    """Host 1 of subnet 1, host 2 of subnet 2, and the router between them, which is host 9."""
    server, client, router = (machine.namespace() for _ in range(3))
    router.forward()
    for number, host in enumerate((server, client), 1):
        host.wire("eth0", router, f"to{number}", mtu)
        host.cut_up_runs()
        host.attach("eth0", number, number)
        router.attach(f"to{number}", number, 9)
        host.route(number, 9)
    await_path(server, client)
    return server, client, router


def converse(server, its_command, client, command, ready, status=0):
    """Runs the client once the server is ready, and returns the output of both."""
    process = server.start(f"{server.launcher} {its_command}")
    await_server(process, ready)
    output = client.verbs(command, status)
    if status != 0:
        return output
    done = server.shell.finish(process)
    return output + done.stdout + done.stderr


def exchange(server, client, program, ends, via=None, status=0):
    """A perftest or a pingpong. `ends` are the RoCE addresses, and `via` the server's for TCP."""
    option = "-g" if "pingpong" in program else "-F -x"
    commands = [f"{program} {option} {host.gid_index(own)}"
                for host, own in zip((server, client), ends)]
    output = converse(server, commands[0], client, f"{commands[1]} {via or address(4, 1, 1)}",
                      server.is_listening, status)
    assert "invalid data" not in output
    return output


def rping(server, client, to, count=100, size=30000):
    """It checks the bytes that it has had read and written."""
    options = f"-V -C {count} -S {size} -a {to}"
    output = converse(server, f"rping -s {options}", client, f"rping -c -v {options}",
                      server.has_cm_listener)
    assert output.count("ping data") == count and "mismatch" not in output


def run_the_usual(server, client, ends, iterations=100):
    """perftest's four operations and rping, which must have gone through the server's device."""
    before = server.stat()["devices"][0]["counters"]
    for operation in ("write", "read", "send", "atomic"):
        output = exchange(server, client, f"ib_{operation}_bw -n {iterations}", ends)
        assert re.search(rf"^ \d+\s+{iterations}\s", output, re.MULTILINE), output
    rping(server, client, ends[0], iterations)
    after = server.stat()["devices"][0]["counters"]
    for operation in ("write", "read", "send", "atomic"):
        assert after[f"rx_{operation}_requests"] - before[f"rx_{operation}_requests"] >= iterations
