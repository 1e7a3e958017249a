"""Boots Debian's kernel under QEMU, with software emulation, on a card's PCI function."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import remote
from .places import Place, Service

FUNCTION = "0000:01:00.0"
USUAL_ID = 1000


@dataclass(frozen=True)
class Files:
    image: Path  # of tools/guest-image
    installation: Path  # which holds Spindrift's program and libraries
    work: Path  # an empty directory with a short and plain name
    logs: Path
    shared: Path  # which guests see at the same path, and may write


@dataclass(frozen=True)
class Socket:
    """What a guest is plugged into."""
    name: str
    function: Path
    tap: str
    address: str
    gateway: str


def choose_user(shared: Path) -> tuple[int, int, list[str]]:
    """The ids of an ordinary user who owns the shared directory, and what QEMU needs for that."""
    owner = shared.stat()
    is_root = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    if is_root and owner.st_uid != 0:
        return owner.st_uid, owner.st_gid, []
    return USUAL_ID, USUAL_ID, ["unshare", f"--map-user={USUAL_ID}", f"--map-group={USUAL_ID}"]


def root_port(bus: int) -> list[str]:
    """Buses are numbered from 1, with none left out."""
    return ["-device", f"pcie-root-port,id=rp{bus},chassis={bus},addr={0x10 + bus:x}"]


def function_options(bus: int, socket: Path, *, has_ats: bool = True) -> list[str]:
    return [*root_port(bus), "-chardev", f"socket,id=card{bus},path={socket},reconnect=1",
            "-device", f"vhost-user-blk-pci,chardev=card{bus},bus=rp{bus},num-queues=2,"
            f"disable-legacy=on,iommu_platform=on,ats={'on' if has_ats else 'off'}"]


def share(tag: str, path: Path, options: str = ",readonly=on") -> list[str]:
    return ["-virtfs", f"local,path={str(path).replace(',', ',,')},mount_tag={tag},"
                       f"security_model=none,multidevs=remap{options}"]


class Guest:
    """It has the users root, `user` and `other`. Commands start in the caller's directory."""

    def __init__(self, outside: Place, files: Files, socket: Socket, *, may_reboot: bool = False,
                 devices: tuple[str, ...] = ()) -> None:
        """`devices` are more of QEMU's options. This does not wait for the boot."""
        self.files, self.name, self.address = files, socket.name, socket.address
        self.boots = 0
        self.agents: list[Service] = []
        client = outside.within("/usr/bin/python3", "-IS", remote.__file__, "run", socket.address)
        self.root, self.user, self.other = map(client.within, ("root", "user", "other"))
        uid, gid, mapping = choose_user(files.shared)
        stage = self.set_stage(socket, uid, gid)
        self.qemu = Service(
            outside, files.logs / f"{self.name}.log", *mapping, "qemu-system-x86_64",
            *f"""-accel tcg -machine q35,memory-backend=ram -cpu max -smp 2 -m 2G
            -object memory-backend-memfd,id=ram,size=2G,share=on
            -nodefaults -display none -serial stdio {"" if may_reboot else "-no-reboot"}
            -device intel-iommu,intremap=on,device-iotlb=on,aw-bits=48
            -netdev tap,id=tap,ifname={socket.tap},script=no,downscript=no
            -device virtio-net-pci,netdev=tap,romfile=
            -kernel {stage}/vmlinuz -initrd {stage}/initramfs""".split(),
            *function_options(1, socket.function), *devices,
            "-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests "
                       "intel_iommu=on rdinit=/init-dpu",
            *share("host", Path("/")), *share("stage", stage), *share("tools", files.installation),
            *share("directory", files.shared, ""))

    def set_stage(self, socket: Socket, uid: int, gid: int) -> Path:
        stage = self.files.work / f"{self.name}-stage"
        stage.mkdir()
        for source in (self.files.image / "vmlinuz", self.files.image / "initramfs",
                       Path(remote.__file__)):
            shutil.copy(source, stage)
        users = {"root": (0, 0), "user": (uid, gid), "other": (uid + 1, gid + 1),
                 "nobody": (65534, 65534)}
        for name, text in {
            "passwd": "".join(f"{user}:x:{own}:{group}::/run/home/{user}:/bin/bash\n"
                              for user, (own, group) in users.items()),
            "group": "".join(f"{user}:x:{group}:\n" for user, (_, group) in users.items()),
            "hosts": f"127.0.0.1 localhost\n::1 localhost\n{socket.address} {self.name}\n",
            "hostname": self.name,
            "network": f"{socket.address} {socket.gateway}\n",
        }.items():
            (stage / name).write_text(text)
            os.chmod(stage / name, 0o644)
        (stage / "tools").symlink_to(self.files.installation)
        (stage / "directory").symlink_to(self.files.shared)
        return stage

    def await_boot(self) -> None:
        self.boots += 1
        self.qemu.wait_until(lambda: self.qemu.log().count(remote.READY) >= self.boots)

    def start_agent(self, function: str = FUNCTION, directory: str = "/run/spindrift") -> Service:
        agent = Service(self.root, self.files.logs / f"{self.name}-agent.log", "spindrift", "agent",
                        "--function", function, "--user", "user", "--run-dir", directory)
        self.agents.append(agent)
        agent.wait_for(f"ready in {directory}")
        return agent

    def close(self) -> None:
        for service in (*self.agents, self.qemu):
            service.kill()
