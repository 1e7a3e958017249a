"""What real adapters and their drivers demand, shown on veths, made-up sysfs and a stand-in."""

import re
from pathlib import Path

import pytest
from harness import BUILD, ROOT, eventually
from hosts import Host, address, await_path, exchange, neighbours, rping

ENDS = address(4, 1, 1), address(4, 1, 2)
FUNCTION = "ffff:00:02.0"
UUID = "000d3a6e-4548-000d-3a6e-4548000d3a6e"
NETVSC_CLASS = "{f8615163-df3e-46c5-913f-f2d2f965ed0e}"


def make_sysfs(host, text):
    """Replaces the host's buses. A line is a file and its content, or a link, -> and its target."""
    script = "mount -t tmpfs tmpfs /sys/bus; cd /sys/bus; mkdir -p platform/devices"
    for path, content in (line.split(maxsplit=1) for line in text.strip().splitlines()):
        script += f"\nmkdir -p {Path(path).parent}; "
        script += (f"ln -s /sys/bus/{content[3:]} {path}" if content.startswith("->")
                   else f"echo '{content}' >{path}")
    host.script(script)


def pci(vendor, driver):
    return f"""pci/devices/{FUNCTION}/vendor {vendor}
               pci/devices/{FUNCTION}/driver -> {driver}"""


def vmbus(driver, uuid=UUID):
    return f"""vmbus/devices/{uuid}/class_id {NETVSC_CLASS}
               vmbus/devices/{uuid}/device_id {{{uuid}}}
               vmbus/devices/{uuid}/id 1
               vmbus/devices/{uuid}/monitor_id 1
               vmbus/devices/{uuid}/driver -> {driver}"""


def with_stand_in(host, driver, device="", queues=1):
    return Host(host.shell, [*host.prefix, "env", f"LD_PRELOAD={BUILD}/tests/libstand-in-driver.so",
                             f"STAND_IN_DRIVER={driver}", f"STAND_IN_DEVICE={device}",
                             f"STAND_IN_QUEUES={queues}"])


def owned(device, more=""):
    return f'[[device]]\ndpdk = "{device}"\naddresses = ["{ENDS[0]}/24"]\n{more}'


def refusal(host, settings, status=2):
    (host.shell.directory / "refused.toml").write_text(f"version = 1\n{settings}")
    return host.run(f"spindrift daemon --config refused.toml {'--check' * (status == 2)}", status)


@pytest.fixture
def link(machine):
    """The kernel of the first host hears nothing of it, as if DPDK had the adapter."""
    server, client = neighbours(machine, 9000)
    server.run("ip address flush dev eth0")
    server.nft("table netdev deaf { chain in { type filter hook ingress device eth0 priority 0; "
               "policy drop; }; }")
    client.run("ethtool --offload eth0 tx off")
    return server, client


def carries_full_frames(server, client, mtu):
    client.run(f"ip link set eth0 mtu {mtu}")
    with client.daemon():
        client.run(f"ping -c 1 -W 10 -M do -s {mtu - 28} {ENDS[0]}")
        rping(server, client, ENDS[0], count=5)


def test_the_bluefield_profile_opens_its_sub_function(link):
    server, client = link
    make_sysfs(server, "auxiliary/devices/mlx5_core.sf.2/sfnum 2")
    profile = re.sub(r"(?m)^(version|cpus|hugepages|idle) = .*", "",
                     (ROOT / "config/dpu-bluefield.toml").read_text()).replace("192.0.2.1", ENDS[0])
    with with_stand_in(server, "net_mlx5", "mlx5_core.sf.2").configured(profile):
        carries_full_frames(server, client, 4208)


def test_ena_is_told_the_mtu(link):
    server, client = link
    make_sysfs(server, pci("0x1d0f", "vfio-pci"))
    with with_stand_in(server, "net_ena", FUNCTION).configured(owned(FUNCTION, "mtu = 4240")):
        carries_full_frames(server, client, 4240)


def test_gvnic_carries_the_largest_mtu_that_is_accepted(link):
    server, client = link
    make_sysfs(server, pci("0x1ae0", "vfio-pci"))
    host = with_stand_in(server, "net_gve", FUNCTION)
    most = int(re.search(r"`mtu` is 9600, and net_gve of DPDK .* takes at most (\d+)",
                         refusal(host, owned(FUNCTION, "mtu = 9600"), status=1))[1])
    with host.configured(owned(FUNCTION, f"mtu = {most}")):
        carries_full_frames(server, client, most)


@pytest.mark.parametrize("driver, device, more", [
    ("net_netvsc", f"vmbus:{UUID}", f'vf = "{FUNCTION}"'), ("net_mana", FUNCTION, "")],
    ids=["netvsc", "mana"])
def test_azure_gets_a_power_of_two_of_queues(link, driver, device, more):
    server, client = link
    make_sysfs(server, f"{vmbus('uio_hv_generic')}\n{pci('0x15b3', 'mlx5_core')}")
    host = with_stand_in(server, driver, device.removeprefix("vmbus:"), queues=2)
    with host.configured(f"cores = 3\n{owned(device, more)}") as daemon:
        assert re.search(rf"\({driver}.*, 2 cores\)", daemon.log())
        assert f"stand-in: --allow={FUNCTION}" in daemon.log()
        carries_full_frames(server, client, 1500)


def test_on_hyper_v_no_interface_is_taken_unasked(machine):
    host, peer = neighbours(machine)
    host.wire("eth1", peer, "eth1")
    make_sysfs(host, f"{vmbus('uio_hv_generic')}\nvmbus/devices/{UUID}/uio/uio0/name other")
    host.script(f"""mount -t tmpfs tmpfs /sys/class/net; mkdir /sys/class/net/eth1
                    ln -s /sys/bus/vmbus/devices/{UUID} /sys/class/net/eth1/device""")
    before = re.findall(r"(?m)^\d+: \w+", host.run("ip link"))
    with with_stand_in(host, "net_netvsc").daemon() as daemon:
        assert re.findall(r"(?m)^\d+: \w+", host.run("ip link")) == before
        # DPDK would complain that it cannot map the made-up device.
        assert re.findall(r"(?m)^(?!spindrift: |stand-in: ).+", daemon.log()) == []


OTHER = UUID.replace("000d", "111d")
UNDER_NETVSC = (f"{pci('0x15b3', 'mlx5_core')}\n{vmbus('hv_netvsc')}\n"
                f"pci/devices/{FUNCTION}/net/enP1s1/master/device -> vmbus/devices/{UUID}")
NO_IOMMU = f"{pci('0x1d0f', 'vfio-pci')}\npci/devices/{FUNCTION}/iommu_group/name vfio-noiommu"


@pytest.mark.parametrize("sysfs, settings, expected", [
    (UNDER_NETVSC, owned(FUNCTION), f'expected "vmbus:{UUID}", with vf = "{FUNCTION}"'),
    (UNDER_NETVSC, owned(f"vmbus:{UUID}"), f"set-override {UUID} uio_hv_generic"),
    (UNDER_NETVSC, owned(f"vmbus:{OTHER}"), f"no VMBus device {OTHER}"),
    (UNDER_NETVSC, owned(FUNCTION, f'vf = "{FUNCTION}"'), "only Hyper-V"),
    (vmbus("uio_hv_generic"), owned(f"vmbus:{UUID}", f'vf = "{FUNCTION}"'), "no PCI device"),
    (f"{vmbus('uio_hv_generic')}\n{vmbus('uio_hv_generic', OTHER)}",
     owned(f"vmbus:{UUID.upper()}"), f"would also take {OTHER}"),
    (NO_IOMMU, f"hugepages = false\n{owned(FUNCTION)}", "behind no IOMMU, and so needs them"),
    (pci("0x1d0f", "igb_uio"), owned(FUNCTION), "behind no IOMMU, and 0 MiB of hugepages")],
    ids=["bare function", "unbound", "absent", "vf of PCI", "absent vf", "a second", "no IOMMU",
         "uio"])
def test_a_port_that_cannot_work_is_refused_with_the_remedy(machine, sysfs, settings, expected):
    host = machine.namespace()
    make_sysfs(host, sysfs)
    host.run("mount -t tmpfs tmpfs /sys/kernel/mm")
    assert expected in refusal(host, settings)


@pytest.mark.parametrize("vendor, driver, status, expected", [
    ("0x1d0f", "ena", 2, "no driver for .*; expected the package (.*)"),
    ("0x15b3", "mlx5", 2, "no driver for .*; expected the package (.*)"),
    ("0x8086", "ice", 1, "no port for .* not installed: (.*)")], ids=["ena", "mlx5", "ice"])
def test_a_missing_driver_is_named_by_its_package(machine, vendor, driver, status, expected):
    host = machine.namespace()
    make_sysfs(host, pci(vendor, "vfio-pci"))
    [plugins] = Path("/usr/lib").glob("*/dpdk/pmds-*")
    host.script(f"""cp -a {plugins} fewer; rm fewer/librte_net_{driver}.so*
        for link in fewer/*; do [[ -e $link ]] || rm $link; done; mount --bind fewer {plugins}""")
    package = re.search(expected, refusal(with_stand_in(host, "none"), owned(FUNCTION), status))[1]
    assert f"librte_net_{driver}.so" in host.run(f"dpkg --listfiles {package}")


def many_queues(machine, count):
    server, client = machine.namespace(), machine.namespace()
    queues = f"numrxqueues {count} numtxqueues {count}"
    server.run(f"ip link add eth0 {queues} type veth peer name eth0 {queues} netns {client.pid}")
    for number, host in enumerate((server, client), 1):
        host.attach("eth0", 1, number)
        host.cut_up_runs()
    await_path(server, client)
    return server, client


def test_af_xdp_refuses_queues_that_it_cannot_hear(machine):
    """A veth counts its queues as gVNIC does, with no combined channel."""
    server, client = many_queues(machine, 4)
    output = server.run("spindrift daemon --iface eth0 --driver af_xdp", status=2)
    assert "eth0 receives on 4 queues, and AF_XDP would hear only 1" in output
    client.run("ethtool --set-channels eth0 rx 1 tx 1")
    server.run("ethtool --set-channels eth0 rx 1 tx 1")
    with server.daemon("--iface eth0 --driver af_xdp"), client.daemon():
        rping(server, client, ENDS[0], count=5)


@pytest.mark.parametrize("cores", [1, 2])
def test_af_xdp_hears_every_channel(machine, cores):
    channels = 4
    server, client = many_queues(machine, channels)
    host = Host(machine.shell, [*server.prefix, "env",
                                f"LD_PRELOAD={BUILD}/tests/libcombined-channels.so"])
    with host.daemon(f"--iface eth0 --driver af_xdp --cores {cores}"), client.daemon():
        exchange(server, client, "ib_write_bw -q 4 -n 300", ENDS)
        rping(server, client, ENDS[0], count=20)
        heard = re.findall(r"rx_queue_\d+_xdp_redirect: (\d+)", server.run("ethtool -S eth0"))
        assert len(heard) == channels and min(map(int, heard)) > 0
        assert max(map(int, heard[cores:])) > 2200, "more than such a channel has buffers"


def test_af_packet_goes_on_receiving_while_its_link_is_paused(machine):
    server, client = neighbours(machine, 9000)
    server.cut_up_runs()
    mac = re.search(r"ether (\S+)", client.run("ip link show eth0"))[1]
    server.run(f"ip neighbour replace {ENDS[1]} dev eth0 lladdr {mac}")
    flood = "spindrift run -- ib_send_bw -F -c UD -s 4096 --run_infinitely"
    with server.daemon(), client.daemon("--iface eth0 --driver af_packet"):
        for receiver, sender, to in ((server, client, ENDS[0]), (client, server, ENDS[1])):
            receiver.watch(flood)
            eventually(receiver.is_listening)
            sender.watch(f"{flood} {to}")
            eventually(lambda: receiver.counter("rx_packets") > 100)
        client.run("tc qdisc add dev eth0 root tbf rate 8kbit burst 10k limit 100mb")
        eventually(lambda: re.search(r"backlog \S+ \d{4}p", client.run("tc -s qdisc")))
        goal = client.counter("rx_packets") + 20000
        eventually(lambda: client.counter("rx_packets") > goal)
        client.run("tc qdisc delete dev eth0 root")
        goal = server.counter("rx_packets") + 5000
        eventually(lambda: server.counter("rx_packets") > goal)
