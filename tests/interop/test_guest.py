"""Spindrift inside the guest, whose kernel has RDMA, VLANs, hugepages and PCI adapters."""

import re

import pytest
from harness import eventually
from hosts import address, await_path, exchange, rping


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


@pytest.mark.parametrize("driver", ["af_packet", "af_xdp"])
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
            "--iface eth0.7" if driver == "af_packet" else "--iface eth0 --driver af_xdp"):
        assert server.stat()["devices"][0]["gids"][0] == {
            "index": 0, "address": address(4, 7, 1), "interface": "eth0.7", "vlan": 7}
        ends = address(4, 7, 1), address(4, 7, 2)
        exchange(server, client, "ib_write_bw -n 20", ends, via=ends[0])
        rping(server, client, address(6, 7, 1), count=10)
        assert server.counter("rx_write_requests") == 20
        assert client.counter("rx_write_requests") == 10
