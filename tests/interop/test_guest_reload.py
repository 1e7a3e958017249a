"""Reloads that need the guest's kernel, which has VLANs."""

import shlex

import pytest
from harness import eventually
from hosts import address, await_path, rping
from test_reload import ETH0, Stream, inside, tenant


@pytest.mark.long
@pytest.mark.parametrize("driver", ["socket", "af_packet"])
def test_a_port_gets_its_first_tenant_on_a_vlan(world, driver):
    host, peer = world.guest.namespace(), world.guest.namespace()
    host.wire("eth0", peer, "eth0")
    for number, each in enumerate((host, peer), 1):
        each.run("ip link add link eth0 name eth0.7 type vlan id 7")
        each.attach("eth0", 12, number)
        each.attach("eth0.7", 13, number)
    tagged = address(4, 13, 1)
    await_path(host, peer, (address(4, 12, 1), tagged))

    def write(tenants=""):
        # The guest caches this machine's files, and so has its own.
        text = f'version = 1\n{ETH0}driver = "{driver}"\n{tenants}'
        host.script(f"echo {shlex.quote(text)} >/run/my.toml")

    def refusals():
        return int(host.run("grep ^Udp: /proc/net/snmp").splitlines()[1].split()[2])

    write()
    with (host.daemon("--config /run/my.toml"), peer.daemon(),
          Stream(host, peer, address(4, 12, 2))):
        write(tenant("blue", tagged))
        assert f"{tagged} on VLAN 7" in host.run("spindrift reload")
        rping(inside(host, "blue"), peer, tagged, count=10)
        if driver == "socket":  # From another VLAN, a packet finds no socket.
            # A namespace inherits this from the guest, where other tests set it.
            host.run("sysctl net.ipv4.conf.all.arp_ignore=0")
            before = refusals()
            peer.script(f"ip route add {tagged} dev eth0; echo >/dev/udp/{tagged}/4791")
            eventually(lambda: refusals() > before)
        write()
        assert host.run("spindrift reload") == "removed tenant blue\n"
