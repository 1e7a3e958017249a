"""Addresses on kinds of interface that the guest's kernel has, and the host's may lack."""

import pytest
from hosts import address, rping

SERVER, CLIENT = address(4, 12, 1), address(4, 12, 2)
BOND = "ip link add bond0 type bond mode active-backup; ip link set eth0 master bond0"
# Each makes the interface `upper`, and says how the client reaches it.
STACKS = {
    "bond": ("ip link add upper type bond; ip link set eth0 master upper", ""),
    "ipvlan": ("ip link add upper link eth0 type ipvlan mode l2", ""),
    "bridge on a VLAN on a bond": (
        f"""{BOND}; ip link set bond0 up; ip link add bond0.5 link bond0 up type vlan id 5
            ip link add upper type bridge; ip link set bond0.5 master upper""", ".5"),
    "dummy": (f"""ip link add upper type dummy; ip link set eth0 up
                  ip route add {CLIENT} dev eth0""", ""),
    "VRF": (f"""ip link add upper up type vrf table 9; ip link set eth0 up master upper
                ip route add {CLIENT} dev eth0 table 9""", ""),
}


@pytest.mark.long
@pytest.mark.parametrize("stack, driver", [
    *((stack, "socket") for stack in STACKS), ("bridge on a VLAN on a bond", "af_packet")])
def test_the_address_is_above_the_named_interface(world, stack, driver):
    server, client = world.guest.namespace(), world.guest.namespace()
    server.wire("eth0", client, "eth0")
    commands, tag = STACKS[stack]
    server.script(f"""{commands}; ip link set eth0 up; ip link set upper up
                      ip address add {SERVER}/24 dev upper""")
    client.script(f"""ip link set eth0 up; ip link add eth0.5 link eth0 up type vlan id 5
                      ip address add {CLIENT}/24 dev eth0{tag}""")
    with server.daemon(f"--iface eth0 --driver {driver}"), client.daemon():
        rping(client, server, CLIENT, count=3)
        assert server.stat()["devices"][0]["gids"][0]["interface"] == "upper"
