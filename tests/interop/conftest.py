"""The guests, which last for the whole run. Those of a card are in cards.py. The other is on a
switch with one test host.

    near ── switch ── rxe, virtio, e1000 and vfio, which are the guest's
"""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from cards import Card
from harness import BUILD, TIMEOUT, Shell, eventually
from hosts import Host, address, await_path, this_machine

# Debian 13's QEMU has Intel's igb, with RSS. Before that, virtio's RSS stalls once a queue is full.
HAS_IGB = '"igb"' in subprocess.run(["qemu-system-x86_64", "-device", "help"], text=True,
                                    capture_output=True, timeout=TIMEOUT).stdout
BEHIND_IOMMU = "igb" if HAS_IGB else "virtio-net-pci,mq=on,iommu_platform=on,disable-legacy=on"
# The PCI slot of each adapter, and QEMU's name for it. The first is for commands.
ADAPTERS = {"control": (3, "virtio-net-pci"), "rxe": (4, "virtio-net-pci"),
            "virtio": (5, "virtio-net-pci,mq=on,vectors=6"), "e1000": (6, "e1000"),
            "vfio": (7, BEHIND_IOMMU)}


class SoftRoce(Host):
    """The guest's kernel RDMA."""

    def __init__(self, shell, prefix):
        super().__init__(shell, prefix)
        self.launcher = ""

    def gid_index(self, wanted):
        return int(eventually(lambda: re.search(
            rf"GID\[ *(\d+)\]:\s+(::ffff:)?{wanted},", self.run("ibv_devinfo -v")))[1])

    def has_cm_listener(self):
        return "LISTEN" in self.run("rdma resource show cm_id")

    def counter(self, name):
        return int(self.run(f"cat /sys/class/infiniband/rxe0/ports/1/hw_counters/{name}"))


class World:
    def __init__(self, shell):
        machine = this_machine(shell)
        self.near, self.switch = machine.namespace(), machine.namespace()
        self.near.wire("eth0", self.switch, "near")
        self.near.attach("eth0", 1, 1)
        # A TAP would hand the guest the kernel's unfinished checksums.
        self.near.run("ethtool --offload eth0 tx off")
        prefix = [*self.switch.prefix, Path(__file__).with_name("in-guest")]
        self.guest, self.rxe = Host(shell, prefix), SoftRoce(shell, prefix)
        self.has_igb = HAS_IGB
        self.boot()
        self.guest.script(f"""ip address add {address(4, 1, 2)}/24 dev eth1
                              ip address add {address(6, 1, 2)}/64 dev eth1 nodad
                              ip link set eth1 up
                              rdma link add rxe0 type rxe netdev eth1""")
        await_path(self.near, self.guest)

    def boot(self):
        command = ("qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2048 -nodefaults -nographic "
                   "-machine q35 -device intel-iommu,intremap=on,aw-bits=39 "
                   f"-serial stdio -no-reboot -kernel {BUILD}/guest/vmlinuz "
                   f"-initrd {BUILD}/guest/initramfs -append "
                   "'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests "
                   "intel_iommu=on iommu=pt' "
                   "-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,"
                   "multidevs=remap")
        for name, (slot, model) in ADAPTERS.items():
            command += (f" -netdev tap,id={name},ifname={name},script=no,downscript=no"
                        f"{',queues=2' * ('mq=on' in model)} -device {model},netdev={name},"
                        f"addr={slot},mac=02:00:00:00:00:0{slot},romfile=")
        qemu, self.console = self.switch.watch(command)

        def is_up(condition):
            assert qemu.poll() is None, self.console()
            return condition

        eventually(lambda: is_up("vfio" in self.switch.run("ip link")))
        self.switch.script("""ip link add name switch up type bridge mcast_snooping 0
            for port in near rxe virtio e1000 vfio; do ip link set $port master switch up; done
            ip address add 198.19.0.1/24 dev control; ip link set control up""")
        self.switch.nft(
            "table bridge f { chain forward { type filter hook forward priority 0; }; }")
        eventually(lambda: is_up(self.guest.start("true").wait(timeout=TIMEOUT) == 0))

    def give_to_dpdk(self, adapter, driver="uio_pci_generic"):
        """Returns its PCI address."""
        name = f"0000:00:0{ADAPTERS[adapter][0]}.0"
        self.guest.script(f"""cd /sys/bus/pci/devices/{name}
            [[ ! -e driver ]] || echo {name} >driver/unbind
            echo {driver} >driver_override; echo {name} >/sys/bus/pci/drivers_probe""")
        return name


@pytest.fixture(scope="session")
def world(installed):
    with tempfile.TemporaryDirectory(prefix="spindrift-test-") as name:
        shell = Shell(installed, Path(name))
        try:
            made = World(shell)
            with made.near.daemon():
                yield made
        finally:
            shell.close()


@pytest.fixture(scope="session")
def lasting_card(installed):
    with tempfile.TemporaryDirectory(prefix="spindrift-test-") as name:
        shared, work = Path(name, "shared"), Path(name, "work")
        for directory in (shared, work):
            directory.mkdir(mode=0o755)
        shell = Shell(installed, shared)
        this_machine(shell)
        made = Card(shell, installed, work)
        with made.rig:
            made.set_up()
            yield made


@pytest.fixture
def card_rig(lasting_card):
    """The test configures it."""
    sizes = {log: log.stat().st_size for log in lasting_card.work.glob("*.log")}
    yield lasting_card
    lasting_card.shell.close()
    lasting_card.shell.started.clear()
    for log in sorted(lasting_card.work.glob("*.log")):
        print(f"{log.name}:", log.read_bytes()[sizes.get(log, 0):].decode(errors="replace"))


@pytest.fixture
def card(card_rig):
    card_rig.configure()
    return card_rig


@pytest.fixture
def lossy(world):
    world.switch.nft("add rule bridge f forward udp dport 4791 numgen random mod 100 == 0 "
                     "counter drop")
    yield
    [dropped] = world.switch.nft_counts()
    world.switch.nft("flush chain bridge f forward")
    assert dropped > 0
