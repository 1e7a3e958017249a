"""What `doctor` does for the first users with real hardware, against a made-up /sys."""

import re
import shlex

import pytest
from harness import AS_NOBODY, eventually, new_key
from hosts import address, neighbours

PCI = "0000:3b:00.0"
DEVLINK = f"devlink dev param set pci/{PCI} name enable_roce value false cmode"
GID = "fe80:0000:0000:0000:0202:c9ff:fe00:0001"


def fit_adapter(host, driver, rdma, node_type="1: CA", layer="Ethernet", gid=GID, name=PCI):
    """Puts an adapter under eth0, with the files that Linux would have for it."""
    bus = "pci" if ":" in name else "auxiliary"
    host.script(f"""
        mount -t tmpfs tmpfs /sys/class; mount -t tmpfs tmpfs /sys/bus
        adapter=/sys/bus/made-up/{name}; port=$adapter/infiniband/{rdma}/ports/1
        mkdir -p $port/gids /sys/class/net/eth0 /sys/bus/{bus}/devices
        ln -s $adapter /sys/class/net/eth0/device; ln -s $adapter /sys/bus/{bus}/devices/
        ln -s /sys/bus/{bus}/drivers/{driver} $adapter/driver
        echo 0x15b3 >$adapter/vendor; echo 0x101d >$adapter/device
        echo '{node_type}' >$port/../../node_type; echo {layer} >$port/link_layer
        [ -z '{gid}' ] || echo {gid} >$port/gids/0""")


def report_of(shell, output):
    return (shell.directory / re.search(r"The report is in (.*)", output)[1]).read_text()


def test_an_adapter_that_keeps_the_udp_port(machine):
    host, _ = neighbours(machine)
    host.script("ip link add br0 up type bridge; ip link set eth0 master br0")
    host.attach("br0", 2, 1)
    fit_adapter(host, "mlx5_core", "rocep59s0")
    remedies = (rf"(?s)keeps UDP port 4791.*{DEVLINK} driverinit; devlink dev reload pci/{PCI}"
                ".*udp_port")
    with host.daemon("--iface br0") as daemon:
        assert re.search(remedies, daemon.log())
        assert re.search("PROBLEM adapter.*", host.run("spindrift doctor", status=1))
        assert re.search(remedies, host.verbs("spindrift doctor", status=1))
    assert re.search(remedies, host.run("spindrift run --iface eth0 --in-process -- ibv_devinfo"))
    with host.configured('[[device]]\ninterface = "br0"\nudp_port = 4792') as daemon:
        assert "keeps" not in daemon.log() + host.verbs("spindrift doctor")


@pytest.mark.parametrize("adapter, remedy", [
    (dict(driver="ice", rdma="irdma0"), f"{DEVLINK} runtime"),
    (dict(driver="bnxt_en", rdma="bnxt_re0"), "modprobe -r bnxt_re"),
    (dict(driver="qede", rdma="qedr0"), "modprobe -r qedr"),
    (dict(driver="mlx5_core", rdma="mlx5_0", gid=""), None),
    (dict(driver="mlx5_core", rdma="mlx5_0", layer="InfiniBand"), None),
    (dict(driver="ice", rdma="irdma0", node_type="4: RNIC"), None),
    (dict(driver="efa", rdma="efa_0", node_type="7: unspecified", layer="Unknown"), None)],
    ids=["irdma", "bnxt_re", "qedr", "RoCE off", "InfiniBand", "iWARP", "EFA"])
def test_each_kind_of_adapter(machine, adapter, remedy):
    host = machine.namespace()
    host.run("ip link add eth0 type veth peer name other")
    fit_adapter(host, **adapter)
    output = host.run("spindrift doctor", status=1)
    assert remedy in output if remedy else "4791" not in output


@pytest.mark.parametrize("name, port, handle", [
    (PCI, "3B:00.0,dv_flow_en=1", f"pci/{PCI}"),
    ("mlx5_core.sf.2", "auxiliary:mlx5_core.sf.2", "auxiliary/mlx5_core.sf.2")])
def test_an_adapter_that_dpdk_is_to_own(machine, name, port, handle):
    host = machine.namespace()
    fit_adapter(host, "mlx5_core", "mlx5_2", name=name)
    (machine.shell.directory / "own.toml").write_text(f'version = 1\n[[device]]\ndpdk = "{port}"')
    assert re.search(rf"PROBLEM adapter .*\n.*dev reload {handle}.*socket and set `udp_port`",
                     host.run("spindrift doctor --config own.toml", status=1))


def test_a_report_has_the_facts_and_no_secret(machine):
    shell = machine.shell
    server, client = neighbours(machine)
    fit_adapter(client, "mlx5_core", "mlx5_0", gid="")
    key = new_key(shell)
    secret = key.read_text().split(":")[-1].strip()
    with server.daemon(f"--iface eth0 --key {key}"), client.daemon(f"--iface eth0 --key {key}"):
        client.start(f"{client.launcher} ibv_asyncwatch")
        eventually(lambda: client.stat()["clients"])
        for prefix in ("", shlex.join(AS_NOBODY)):
            report = report_of(
                shell, client.run(f"{prefix} spindrift doctor --report {address(4, 1, 1)}"))
            for fact in (r"Spindrift +0\.", r"DPDK +DPDK \d\d\.", r"rdma-core +release \d",
                         r"kernel +Linux \d", r"distribution +\w", "kernel driver +veth",
                         "PCI id +0x15b3:0x101d", "offloads .*tx-udp-segmentation", "MTU +1500",
                         '"driver": "socket"', '"udp_port": 4791', '"is_encrypted": true',
                         "198.18.1.1 answers", "passed through the running engine",
                         "spindrift0: 60 WRITEs", r'"rx_read_requests": [24]0'):
                assert re.search(fact, report), (fact, report)
            assert "asyncwatch" not in report
            assert not any(secret[at:at + 8] in report for at in range(len(secret) - 7))
    assert len(list(shell.directory.glob("spindrift-report*.txt"))) == 2


def test_a_report_with_no_engine_and_one_that_would_overwrite(machine):
    shell, host = machine.shell, machine.namespace()
    doctor = f"{shlex.join(AS_NOBODY)} env SPINDRIFT_RUN_DIR=none spindrift doctor --report"
    report = report_of(shell, host.run(f"{doctor} mine"))
    assert "PROBLEM daemon" in report and "passed through a private engine" in report
    (shell.directory / "link").symlink_to("elsewhere")
    for name, complaint in (("mine", "exists"), ("link", "exists"), ("no/file", "cannot write")):
        assert complaint in host.run(f"{doctor} {name}", status=2)
    assert (shell.directory / "mine").read_text() == report


def test_a_report_on_a_device_that_fails(machine):
    host = machine.namespace()
    host.run("ip link add eth0 type veth peer name other")
    report = report_of(machine.shell,
                       host.run("spindrift run --iface eth0 -- spindrift doctor --report"))
    assert "eth0 is set down" in report and "FAILED: it has no address" in report


def test_a_report_from_inside_an_engine_in_process(shell):
    """The program has the shared DPDK, whose drivers list devices while the engine starts."""
    output = shell.run("spindrift", "lab", "--in-process", "--", "spindrift", "doctor", "--report")
    assert "spindrift1: 60 WRITEs" in report_of(shell, output.stdout)
