"""An emulated card, its guests and a peer, in network namespaces of their own.

    peer ── router ── card ══ PCI function ══ guest
               └────────────── TAP ─────────────┘

A guest has its tenant's address. The router sends that address's RoCEv2 to the card and all else to
the guest, as a card's own switch would.
"""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .guest import Files, Guest, Socket
from .places import Namespace, Place, Service

PEER, PEERS_GATEWAY = "198.51.100.1", "198.51.100.254"
CARD, GATEWAY = "192.0.2.1", "192.0.2.254"


class Engine:
    """A daemon, which can be started again."""

    def __init__(self, namespace: Namespace, files: Files, name: str) -> None:
        self.place = namespace.place.within("env", f"SPINDRIFT_RUN_DIR={files.work / name}")
        self.config, self.log = files.work / f"{name}.toml", files.logs / f"{name}.log"
        self.daemon: Service | None = None

    def start(self, tenants: str = "", key: Path | None = None) -> None:
        keyed = f'key_file = "{key}"\n' if key else ""
        self.config.write_text(f'version = 1\n{keyed}[[device]]\ninterface = "wire"\n{tenants}')
        self.daemon = Service(self.place, self.log, "spindrift", "daemon", "--config", self.config)
        self.daemon.wait_for("ready in")
        self.daemon.wait_until(
            lambda: all(device["state"] == "up" for device in self.place.stat()["devices"]))

    def device(self, name: str = "spindrift0") -> Any:
        return next(each for each in self.place.stat()["devices"] if each["name"] == name)

    def close(self) -> None:
        if self.daemon:
            self.daemon.kill()


class Rig(ExitStack):
    """Needs the right to make network namespaces. `programs` is the directory of `spindrift`."""

    def __init__(self, files: Files, programs: Path) -> None:
        super().__init__()
        self.files = files
        self.outside = Place(["env", f"PATH={programs}:{os.environ['PATH']}:/usr/sbin:/sbin"])
        self.sockets: dict[str, Socket] = {}

    def wire_up(self, *guests: str) -> None:
        """Each guest will have a tenant of its name."""
        router, card, peer = (self.namespace() for _ in range(3))
        self.router = router.place
        self.card, self.peer = Engine(card, self.files, "card"), Engine(peer, self.files, "peer")
        self.callback(self.card.close)
        self.callback(self.peer.close)
        self.router.script(f"""echo 1 >/proc/sys/net/ipv4/ip_forward
            for each in all default; do echo 0 >/proc/sys/net/ipv4/conf/$each/rp_filter; done
            ip link add card index 10 up type veth peer name wire index 11 netns {card.pid}
            ip link add peer index 12 up type veth peer name wire index 13 netns {peer.pid}
            ip address add {GATEWAY}/24 dev card
            ip address add {PEERS_GATEWAY}/24 dev peer
            ip rule add ipproto udp dport 4791 table 100
            ip route add {CARD}/32 dev card table 100""")
        for end, address, gateway in ((card, CARD, GATEWAY), (peer, PEER, PEERS_GATEWAY)):
            # The router is to drop packets, and not whole runs. A link-local address would appear
            # under a running program.
            end.place.script(f"""ethtool --features wire tx-udp-segmentation off
                [ ! -d /proc/sys/net/ipv6 ] || ip link set wire addrgenmode none
                ip address add {address}/24 dev wire
                ip link set wire up
                ip link set lo up
                ip route add default via {gateway}""")
        for number, name in enumerate(guests, 11):
            socket = Socket(name, self.files.work / f"{name}.sock", f"tap{number}",
                            f"192.0.2.{number}", GATEWAY)
            self.sockets[name] = socket
            card.place.run("ip", "address", "add", socket.address, "dev", "wire")
            self.router.script(f"""ip tuntap add {socket.tap} mode tap user {os.geteuid()}
                echo 1 >/proc/sys/net/ipv4/conf/{socket.tap}/proxy_arp
                ip link set {socket.tap} up
                ip route add {socket.address} dev {socket.tap} src {GATEWAY}
                ip route add {socket.address} dev card table 100""")

    def namespace(self) -> Namespace:
        made = Namespace(self.outside, self.files.logs / "namespace.log")
        self.callback(made.close)
        return made

    def lose(self, percent: float) -> None:
        """Drops that share of RoCEv2 between the card and the peer, each way."""
        self.router.run("nft", f"""flush ruleset
            table ip lossy {{ chain forward {{
                type filter hook forward priority 0
                udp dport 4791 numgen random mod 1000000 < {round(10000 * percent)} counter drop
            }}; }}""")

    def new_key(self) -> Path:
        key = self.files.work / "key"
        key.unlink(missing_ok=True)
        self.outside.run("spindrift", "keygen", key)
        return key

    def start_card(self, key: Path | None = None, **settings: str) -> None:
        """`settings` has more lines for the tenant of each name."""
        self.card.start("".join(
            f'[[tenant]]\nname = "{name}"\naddresses = ["{socket.address}"]\n'
            f'vhost_user_socket = "{socket.function}"\n{settings.get(name, "")}\n'
            for name, socket in self.sockets.items()), key)

    def boot(self, name: str, *, may_reboot: bool = False, devices: tuple[str, ...] = ()) -> Guest:
        guest = Guest(self.router, self.files, self.sockets[name], may_reboot=may_reboot,
                      devices=devices)
        self.callback(guest.close)
        return guest

    def peer_listens(self) -> bool:
        """On TCP, or through rdma_cm."""
        return bool(self.peer.place.run("ss", "-Htln")
                    or self.peer.place.stat()["cm"].get("listeners"))
