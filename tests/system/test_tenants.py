"""Tenants of a daemon on a veth pair, and containers that have only their directories."""

import json
import re
import shlex

import pytest
from harness import NOBODY, eventually
from hosts import Host, address, converse, neighbours

PORT, BLUE, GREEN, PEER = (address(4, 1, host) for host in (1, 11, 12, 2))
OTHER_USER = 4242
CONFIG = f"""
[[device]]
interface = "eth0"
%(device)s
[[tenant]]
name = "blue"
addresses = ["{BLUE}"]
user = "nobody"
%(blue)s
[[tenant]]
name = "green"
addresses = ["{GREEN}"]
group = {OTHER_USER}
%(green)s
"""
FILL_UP = """
import errno, pyverbs.device, pyverbs.pd, pyverbs.cq, pyverbs.mr, pyverbs.qp, sys
context = pyverbs.device.Context(name=sys.argv[1])
domain, queue, kept = pyverbs.pd.PD(context), pyverbs.cq.CQ(context, 1), []
def count(make):
    for made in range(40):
        try:
            kept.append(make())
        except Exception as error:
            assert f"Errno: {errno.ENOMEM}" in str(error), error
            return made
    return 40
print(context.query_device().max_qp,
      count(lambda: pyverbs.qp.QP(domain, pyverbs.qp.QPInitAttr(qp_type=2, scq=queue, rcq=queue))),
      count(lambda: pyverbs.mr.MR(domain, 100, 1)),
      count(lambda: pyverbs.cq.CQ(context, 4096)),
      count(lambda: pyverbs.cq.CompChannel(context)),
      count(lambda: pyverbs.device.Context(name=sys.argv[1])))
"""


class Container(Host):
    """Has its own mounts, processes and network. Its only link carries TCP to the peer."""

    def __init__(self, host, peer, tenant, user, subnet):
        script = f"""mkdir -p /run/own; mount --bind -o ro /run/spindrift/tenants/{tenant} /run/own
            mount --move /run/own /mnt; mount -t tmpfs tmpfs /run; mkdir /run/spindrift
            mount --move /mnt /run/spindrift; read pid _ </proc/self/stat; echo $pid
            mount -t proc proc /proc; exec sleep infinity"""
        holder = host.start(f"unshare --net --mount --pid --fork bash -ec {shlex.quote(script)}")
        self.pid = holder.stdout.readline().strip()
        assert self.pid.isdigit(), holder.stderr.read()
        self.as_root = Host(host.shell, ["nsenter", f"--target={self.pid}", "--net", "--mount",
                                         "--pid", f"--wdns={host.shell.directory}"])
        super().__init__(host.shell, [*self.as_root.prefix, "setpriv", f"--reuid={user}",
                                      f"--regid={user}", "--clear-groups"])
        peer.wire(tenant + str(subnet), self, "tcp0")
        peer.attach(tenant + str(subnet), subnet, 2)
        self.as_root.script(f"""ip address add {address(4, subnet, 1)}/24 dev tcp0
                                ip link set tcp0 up; ip link set lo up""")
        self.way_to_peer = address(4, subnet, 2)


def landlord_and_peer(machine):
    host, peer = neighbours(machine)
    host.script(f"ip address add {BLUE}/24 dev eth0; ip address add {GREEN} dev eth0")
    return host, peer


def serve(host, top="", device="", blue="", green=""):
    return host.configured(top + CONFIG % {"device": device, "blue": blue, "green": green})


def devices(host):
    return {device["name"]: device for device in host.stat()["devices"]}


def pingpong(peer, container):
    command = "ibv_rc_pingpong -g 0 -c -s 10000 -n 200"
    output = converse(peer, command, container, f"{command} {container.way_to_peer}",
                      peer.is_listening)
    assert "200 iters in" in output and "invalid data" not in output
    return output


def test_a_container_has_its_tenants_device_and_no_other(machine):
    host, peer = landlord_and_peer(machine)
    with peer.daemon():
        with serve(host, "cores = 2"):
            blue = Container(host, peer, "blue", NOBODY, 5)
            assert f"GID ::ffff:{BLUE}" in pingpong(peer, blue)
            assert {channel["peer"] for channel in peer.stat()["devices"][0]["channels"]} == {BLUE}
            counted = {name: device["counters"]["rx_send_requests"]
                       for name, device in devices(host).items()}
            assert counted == {"spindrift0": 0, "blue": 200, "green": 0}

            for viewer, seen in ((host, ["blue", "green"]), (blue, ["blue"])):
                table = viewer.run("spindrift stat --by tenant")
                assert [line.split()[0] for line in table.splitlines()[1:]] == seen
            port = "/run/spindrift/spindrift-sysfs/class/infiniband/blue/ports/1"
            eventually(lambda: blue.run(f"cat {port}/hw_counters/rx_send_requests") == "200\n")
            assert "not from a tenant" in blue.as_root.run("spindrift capture", status=1)
            assert "send no probes" in blue.run(f"spindrift doctor {PEER}", status=1)

            assert re.findall(r"hca_id:\s+(\S+)", blue.verbs("ibv_devinfo")) == ["blue"]
            assert re.findall(r"hca_id:\s+(\S+)", host.verbs("ibv_devinfo")) == ["spindrift0"]
            assert re.findall(r"GID\[.*ffff:([\d.]+)", blue.verbs("ibv_devinfo -v")) == [BLUE] * 3
            assert re.findall(r"GID\[.*ffff:([\d.]+)", host.verbs("ibv_devinfo -v")) == [PORT] * 3
            assert not re.search("green|spindrift0", json.dumps(blue.stat()).replace(
                '"port": "spindrift0"', ""))

            # With another's sysfs tree it sees the name, but the socket leads to no such device.
            for tree in ("", "tenants/green/"):
                host.script(f"rm -rf stolen; cp -r /run/spindrift/{tree}spindrift-sysfs stolen")
                assert "Failed to open" in blue.verbs("env SYSFS_PATH=stolen ibv_devinfo", 1)
            assert "Failed to open" in host.verbs("env SYSFS_PATH=stolen ibv_devinfo", 1)
            for stolen in (GREEN, PORT):
                assert "Cannot assign" in blue.verbs(f"rping -s -a {stolen}", 255)

            for tenant, user, subnet in (("green", NOBODY, 6), ("blue", OTHER_USER, 7)):
                stranger = Container(host, peer, tenant, user, subnet)
                assert "Permission denied" in stranger.run(
                    "env SPINDRIFT_RUN_DIR=/run/spindrift spindrift run -- true", 1)
                assert "not using the daemon" in stranger.verbs("true")

        with serve(host):  # its mount outlasts the daemon
            pingpong(peer, blue)


def test_tenants_have_their_own_rdma_cm_ports_and_reach_each_other(machine):
    host, peer = landlord_and_peer(machine)
    with serve(host), peer.daemon():
        blue = Container(host, peer, "blue", NOBODY, 5)
        green = Container(host, peer, "green", OTHER_USER, 6)
        listeners = [(end, end.start("spindrift run -- rping -s -V -C 10"))
                     for end in (blue, green)]
        eventually(lambda: all(end.has_cm_listener() for end, _ in listeners))
        assert peer.verbs(f"rping -c -v -V -C 10 -a {BLUE}").count("ping data") == 10
        assert blue.verbs(f"rping -c -v -V -C 10 -a {GREEN}").count("ping data") == 10
        for _, process in listeners:
            machine.shell.finish(process)

        for sender, receiver in ((peer, blue), (blue, green)):
            listening = receiver.start("spindrift run -- mckey -m 239.1.2.3 -C 1 -b " +
                                       receiver.stat()["devices"][0]["address"])
            own = sender.stat()["devices"][0]["address"]
            eventually(lambda: sender.verbs(f"mckey -m 239.1.2.3 -C 1 -s -b {own}")
                       and listening.poll() is not None)
            machine.shell.finish(listening)


def test_a_tenant_at_its_quota_gets_enomem_and_the_other_goes_on(machine):
    host, peer = landlord_and_peer(machine)
    quotas = 'max_queue_pairs = 5\nmax_regions = 7\nmax_ring_memory = "1M"\nmax_sockets = 10'
    with serve(host, blue=quotas), peer.daemon():
        blue = Container(host, peer, "blue", NOBODY, 5)
        green = Container(host, peer, "green", OTHER_USER, 6)
        (machine.shell.directory / "fill.py").write_text(FILL_UP + "sys.stdout.flush(); input()")
        full = blue.start("spindrift run -- /usr/bin/python3 fill.py blue")
        # Of its sockets, `run` has one, and the context two with its second arena.
        assert full.stdout.readline().split() == ["5", "5", "7", "3", "7", "0"]
        pingpong(peer, green)
        other = green.start("spindrift run -- /usr/bin/python3 fill.py green")
        assert other.communicate("\n", timeout=120)[0].split()[1:] == ["40"] * 5
        quotas = devices(host)["blue"]["tenant"]["quotas"]
        assert all(quota["refusals"] > 0 for quota in quotas.values())
        assert "queue_pairs: 5 of 5, 1 refused" in host.run("spindrift stat")

        full.communicate("\n", timeout=120)
        eventually(lambda: not any(quota["used"] for quota
                                   in devices(host)["blue"]["tenant"]["quotas"].values()))
        pingpong(peer, blue)


def as_tenant(host, name, script):
    (host.shell.directory / "script.py").write_text(
        f"from pyverbs import addr, cq, device, pd, qp, wr\nNAME = '{name}'\n{script}")
    return host.run(f"env SPINDRIFT_RUN_DIR=/run/spindrift/tenants/{name} "
                    "spindrift run -- /usr/bin/python3 script.py")


def test_a_tenant_cannot_fill_the_daemons_address_space(machine):
    host, _ = landlord_and_peer(machine)
    with serve(host):
        made = as_tenant(host, "blue", """
contexts, queues = [device.Context(name=NAME) for _ in range(4)], []
try:
    while True:
        queues += [cq.CQ(context, 1 << 22) for context in contexts]
except Exception as error:
    print(len(queues), error)""")
    assert "Errno: 12" in made and 100 < int(made.split()[0]) <= 256  # of 256 MiB each


def test_a_tenant_may_ask_for_many_neighbours_at_once(machine):
    host, _ = landlord_and_peer(machine)
    with serve(host, device='driver = "af_packet"'):
        as_tenant(host, "blue", """
context = device.Context(name=NAME)
domain, queue = pd.PD(context), cq.CQ(context, 100)
pair = qp.QP(domain, qp.QPInitAttr(qp_type=4, scq=queue, rcq=queue, cap=qp.QPCap(100)), qp.QPAttr())
handles, requests = [], [None]
for host in range(100, 200):
    route = addr.GlobalRoute(dgid=addr.GID(f"0000:0000:0000:0000:0000:ffff:c612:01{host:x}"))
    handles.append(addr.AH(domain, attr=addr.AHAttr(is_global=1, gr=route)))
    requests.append(wr.SendWR(num_sge=1, sg=[wr.SGE(0, 0, 0)], next_wr=requests[-1]))
    requests[-1].set_wr_ud(handles[-1], 16, 1)
pair.post_send(requests[-1])
while not queue.poll()[0]:
    pass""")
        eventually(lambda: len(re.findall(r"\.1\d\d dev", host.run("ip neighbour show nud all")))
                   == 100)


@pytest.mark.parametrize("cores", [1, 2])
def test_busy_tenants_share_a_limited_link_by_weight(machine, cores):
    host, peer = landlord_and_peer(machine)
    host.run("tc qdisc add dev eth0 root tbf rate 100mbit burst 32k latency 20ms")

    def sent():
        now = devices(host)
        return [now[name]["counters"]["tx_bytes"] for name in ("blue", "green")]

    settings = f"cores = {cores}", 'rate = "100M"', "weight = 1", "weight = 3"
    with serve(host, *settings), peer.daemon():
        for name, queue_pairs, port in (("blue", 100, 18515), ("green", 1, 18516)):
            command = f"spindrift run -- ib_write_bw -F -D 600 -q {queue_pairs} -p {port}"
            peer.start(command)
            eventually(lambda: peer.run(f"ss -Htln sport = {port}"))
            host.start(f"env SPINDRIFT_RUN_DIR=/run/spindrift/tenants/{name} {command} {PEER}")
        before = eventually(lambda: min(now := sent()) > 2e6 and now)
        after = eventually(lambda: sum(now := sent()) - sum(before) > 30e6 and now)
    blue, green = (late - early for early, late in zip(before, after))
    print(blue / (blue + green))
    assert blue / (blue + green) == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("text, named", [
    ('directory = "/run/spindrift"', "holds another's socket"),
    ('directory = "/run/spindrift/tenants"', "holds another's socket"),
    ('directory = "/tmp"', "others can write to /tmp")])
def test_a_directory_that_would_let_others_in_is_refused(machine, text, named):
    host, _ = landlord_and_peer(machine)
    (machine.shell.directory / "my.toml").write_text(
        "version = 1\n" + CONFIG % {"device": "", "blue": text, "green": ""})
    assert named in host.run("spindrift daemon --config my.toml", 1 if "write" in named else 2)
