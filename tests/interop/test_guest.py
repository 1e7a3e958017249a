"""Spindrift inside the guest, whose kernel has RDMA, VLANs, hugepages and PCI adapters."""

import re

import pytest
from harness import AS_NOBODY, eventually
from hosts import Host, address, await_path, exchange, rping


@pytest.mark.parametrize("adapter, host, features", [
    ("virtio", 5, "net_virtio, hugepages, 2 cores"),
    ("e1000", 6, "net_e1000_em, checksum offload, hugepages, 1 core")], ids=["virtio", "e1000"])
def test_a_pci_adapter(world, adapter, host, features):
    guest, near = world.guest, world.near
    guest.run("sysctl vm.nr_hugepages=160 net.ipv4.conf.all.arp_ignore=1")
    # A subnet of its own, so that the guest's routes cannot lead through Soft-RoCE's adapter.
    near.attach("eth0", host, 1)
    device = world.give_to_dpdk(adapter)
    settings = f"""cores = 2
        [[device]]
        dpdk = "{device}"
        addresses = ["{address(4, host, 2)}/24", "{address(6, host, 2)}/64"]"""
    with guest.configured(settings) as daemon:
        assert features in daemon.log()
        assert "rxe0" in guest.run("ibv_devices")
        assert re.findall(r"hca_id:\s+(\w+)", guest.verbs("ibv_devinfo")) == ["spindrift0"]
        rping(guest, near, address(4, host, 2), count=10)
        for family in (4, 6):
            ends = address(family, host, 1), address(family, host, 2)
            exchange(near, guest, "ib_write_bw -q 2 -n 20", ends, via=address(4, host, 1))
        # Each core has sent all of one queue pair's packets, the first perhaps before its channel.
        for core in guest.stat()["devices"][0]["cores"]:
            assert core["counters"]["rc_sent"] >= 2 * 20 * 64
            assert core["counters"]["spray_sent"] > 20 * 64

    assert "gave 0 ports" in guest.run("spindrift perf --server -- -l 0", status=2)
    server, log = near.watch("spindrift perf --server --once -- --vdev net_af_packet0,iface=eth0")
    eventually(lambda: "waiting" in log() or server.poll() is not None)
    output = guest.run(f"spindrift perf read --check --mtu 1024 --size 4K --depth 4 --duration 2 "
                       f"--client {address(4, 1, 1)} -- -a {device}")
    assert features.partition(",")[0] in output and re.search(r"[1-9]\d* bytes checked", output)


@pytest.mark.parametrize("hugepages", [0, pytest.param(160, marks=pytest.mark.long)])
def test_vfio_behind_an_iommu_with_two_queues(world, hugepages):
    """Without hugepages, two cores' buffers are more small pages than VFIO would map."""
    guest, near, subnet = world.guest, world.near, 10 + bool(hugepages)
    guest.run(f"sysctl vm.nr_hugepages={hugepages} net.ipv4.conf.all.arp_ignore=1")
    near.attach("eth0", subnet, 1)
    device = world.give_to_dpdk("vfio", "vfio-pci").removeprefix("0000:")
    settings = f"""cores = 2
        [[device]]
        dpdk = "{device}"
        addresses = ["{address(4, subnet, 2)}/24", "{address(6, subnet, 2)}/64"]"""
    with guest.configured(settings) as daemon:
        features = "net_e1000_igb, checksum offload, RSS" if world.has_igb else "net_virtio"
        assert f"({features}{', hugepages' * bool(hugepages)}, 2 cores)" in daemon.log()
        rping(guest, near, address(4, subnet, 2), count=10)
        for family in (4, 6):
            ends = address(family, subnet, 2), address(family, subnet, 1)
            exchange(guest, near, "ib_write_bw -q 2 -n 20", ends, via=address(4, subnet, 2))
        [stats] = guest.stat()["devices"]
        # RSS knows nothing of queue pairs, so each core gets frames of the other's.
        for core in stats["cores"] if world.has_igb else ():
            assert core["counters"]["handed_over"] > 100
        assert stats["counters"]["rx_icrc_errors"] == 0


@pytest.mark.parametrize("driver", [pytest.param("socket", marks=pytest.mark.long), "af_packet",
                                    "af_xdp"])
def test_a_vlan(world, driver):
    server, client = world.guest.namespace(), world.guest.namespace()
    server.wire("eth0", client, "eth0")
    # A subnet of its own: Linux's rdma_cm takes news of a neighbour in any namespace for its own.
    for number, host in enumerate((server, client), 1):
        host.script("ip link set eth0 up; ip link add link eth0 name eth0.7 type vlan id 7")
        host.attach("eth0.7", 7, number)
    await_path(server, client, (address(4, 7, 1), address(6, 7, 1)))
    # One puts the tags in itself, and the other leaves them to the kernel.
    with server.daemon(f"--iface eth0 --driver {driver}"), client.daemon(
            f"--iface {'eth0' if driver == 'af_xdp' else 'eth0.7'} --driver {driver}"):
        assert server.stat()["devices"][0]["gids"][0] == {
            "index": 0, "address": address(4, 7, 1), "interface": "eth0.7", "vlan": 7}
        ends = address(4, 7, 1), address(4, 7, 2)
        exchange(server, client, "ib_write_bw -n 20", ends, via=ends[0])
        rping(server, client, address(6, 7, 1), count=10)
        assert server.counter("rx_write_requests") == 20
        assert client.counter("rx_write_requests") == 10


def test_the_socket_port_with_no_privilege_on_a_bond_and_on_a_vlan_that_comes_later(world):
    """Linux 6.1 allows small socket buffers, and refuses runs where it cannot offload checksums."""
    server, client = world.guest.namespace(), world.guest.namespace()
    server.wire("eth0", client, "eth0")
    server.script("ip link add bond0 type bond mode active-backup; ip link set eth0 master bond0")
    client.run("ethtool --offload eth0 tx off")
    server.attach("bond0", 8, 1)
    client.attach("eth0", 8, 2)
    await_path(server, client, (address(4, 8, 1), address(6, 8, 1)))
    users = [Host(host.shell, [*host.prefix, *AS_NOBODY, "env", f"SPINDRIFT_RUN_DIR=/tmp/{name}"])
             for host, name in ((server, "server"), (client, "client"))]

    def sockets():
        return len(server.run("ss -H4uan sport = 4791").splitlines())

    with users[0].daemon("--iface bond0 --cores 2"), users[1].daemon():
        assert sockets() == 2 * 16
        for number, (host, lower) in enumerate(((server, "bond0"), (client, "eth0")), 1):
            host.run(f"ip link add link {lower} name vlan9 type vlan id 9")
            host.attach("vlan9", 9, number)
        ends = address(4, 9, 1), address(4, 9, 2)
        exchange(*users, "ib_write_bw -q 2 -n 20", ends, via=ends[0])
        rping(*users, address(6, 8, 1), count=10, size=60000)
        for user in users:
            counters = user.stat()["devices"][0]["counters"]
            assert counters["spray_sent"] > 400 and counters["handed_over"] < 50
            assert 2 * counters["spray_resent"] < counters["spray_sent"]
        assert sockets() > 2 * 16
        server.run("ip link delete vlan9")
        eventually(lambda: sockets() == 2 * 16)


def test_the_socket_port_says_that_soft_roce_has_its_udp_port(world):
    assert "taken on eth1, by Soft-RoCE" in world.guest.run("spindrift daemon --iface eth1", 1)
