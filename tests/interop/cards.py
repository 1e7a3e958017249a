"""The rig of tools/demo-dpu, with its places as test hosts."""

import functools
import re

from dpu.guest import FUNCTION, Files, function_options, root_port
from dpu.rig import PEER, Rig
from harness import BUILD, await_server, eventually
from hosts import Host

# Besides its own function, the blue guest has the first of these, and the green one the others.
PEERS_FUNCTION, WITHOUT_ATS, DISK = (f"0000:0{bus}:00.0" for bus in (2, 2, 3))
PEERS_TENANT = "198.51.100.2"
NEAR, FAR = "/run/spindrift", "/run/far"
DMA = 'dma_device = "dma_skeleton0"'


class VirtualMachine:
    def __init__(self, shell, guest):
        self.guest, self.address = guest, guest.address
        self.user, self.other, self.root = (
            Host(shell, place.prefix) for place in (guest.user, guest.other, guest.root))
        self.functions = {NEAR: FUNCTION} | ({FAR: PEERS_FUNCTION} if guest.name == "blue" else {})
        self.start()

    def start(self):
        """QEMU 7.2 gives up on a function whose daemon restarts while it has no agent."""
        self.guest.await_boot()
        for directory, function in reversed(self.functions.items()):
            self.agent = self.guest.start_agent(function, directory)

    def signal_agent(self, name):
        self.root.run(f"pkill -{name} --full '^spindrift agent --function {FUNCTION}'")

    def replace_agent(self):
        eventually(self.agent.has_ended)
        self.agent = self.guest.start_agent()

    def await_devices(self):
        for directory in self.functions:
            eventually(lambda: "PORT_ACTIVE" in self.user.script(
                f"SPINDRIFT_RUN_DIR={directory} spindrift run -- ibv_devinfo || :"))


class Card:
    """It loses 1% to its peer. Each guest boots when it is first asked for."""

    def __init__(self, shell, installed, work):
        self.shell, self.work = shell, work
        self.rig = Rig(Files(BUILD / "guest", installed.parent, work, work, shell.directory),
                       installed)
        self.machines = []
        self.settings = None

    def set_up(self):
        self.rig.wire_up("blue", "green", "unsafe")
        self.rig.lose(1)
        self.own, self.peer, self.router = (Host(self.shell, place.prefix) for place in (
            self.rig.card.place, self.rig.peer.place, self.rig.router))
        self.peer.run(f"ip address add {PEERS_TENANT} dev wire")
        self.key = self.rig.new_key()

    def configure(self, has_key=False, **tenants):
        """Starts the engines again, unless they run with these settings."""
        if self.settings == (has_key, tenants) and not self.rig.card.daemon.has_ended():
            return
        for engine in (self.rig.card, self.rig.peer):
            engine.close()
        self.rig.start_card(self.key if has_key else None, **tenants)
        self.rig.peer.start(f"""[[tenant]]
            name = "far"
            addresses = ["{PEERS_TENANT}"]
            vhost_user_socket = "{self.work}/far.sock"
            """, self.key if has_key else None)
        self.settings = has_key, tenants
        for machine in self.machines:
            machine.await_devices()

    def boot(self, name, *devices):
        guest = self.rig.boot(name, may_reboot=True, devices=devices)
        self.machines.append(VirtualMachine(self.shell, guest))
        return self.machines[-1]

    @functools.cached_property
    def blue(self):
        return self.boot("blue", *function_options(2, self.work / "far.sock"))

    @functools.cached_property
    def green(self):
        return self.boot(
            "green", *function_options(2, self.rig.sockets["unsafe"].function, has_ats=False),
            *root_port(3), "-blockdev", "null-co,node-name=disk,read-zeroes=on", "-device",
            "virtio-blk-pci,drive=disk,bus=rp3,num-queues=2,disable-legacy=on,iommu_platform=on,"
            "ats=on")

    def counters(self, tenant):
        return self.rig.card.device(tenant)["counters"]

    def dropped(self):
        return sum(self.router.nft_counts())

    def converse(self, command, client, its_options="", options=PEER):
        """With the peer as the server. Returns the output of both."""
        server, log = self.peer.watch(f"{self.peer.launcher} {command} {its_options}")
        await_server(server, self.rig.peer_listens, log)
        output = client.verbs(f"{command} {options}")
        self.shell.finish(server)
        output += log()
        assert not re.search("invalid data|mismatch", output), output
        return output

    def rping(self, client, count=20, port=7174):
        output = self.converse(f"rping -V -C {count} -S 30000 -a {PEER} -p {port}", client,
                               "-s", "-c -v")
        assert output.count("ping data") == count, output


def await_line(process, log, line, count=1):
    await_server(process, lambda: log().count(f"{line}\n") >= count, log)


def tell(process):
    process.stdin.write("\n")
    process.stdin.flush()
