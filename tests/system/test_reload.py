"""`spindrift reload`: daemons change their tenants, keys and limits under checked traffic."""

import itertools
import os
import re
import shlex

import pytest
from harness import AS_NOBODY, NOBODY, ROOT, TIMEOUT, assert_passed, eventually, new_key
from hosts import Host, Transfer, address, neighbours, rping
from test_faults import expect, tell
from test_monitoring import fetch
from test_privacy import ALICE, BOB, TENANTS, user_on
from test_tenants import BLUE, FILL_UP, GREEN, PEER, PORT, Container, devices, landlord_and_peer

ETH0 = '[[device]]\ninterface = "eth0"\n'
BLUE6 = address(6, 1, 11)
LONG = pytest.mark.long
ports = itertools.count(7200)


def tenant(name, *addresses, **keys):
    lines = [f"{key} = {str(value)!r}\n" for key, value in keys.items()]
    return f'[[tenant]]\nname = "{name}"\naddresses = {list(addresses)}\n' + "".join(lines)


class Site:
    """A host whose daemon has a file, which it knows by a relative path."""

    def __init__(self, host, text, name="my.toml"):
        self.host = host
        self.file = host.shell.directory / name
        self.write(text)
        self.daemon = host.daemon(f"--config {name}")
        self.log = self.daemon.log

    def write(self, text):
        self.file.write_text(f"version = 1\n{text}")

    def reload(self, text, status=0):
        self.write(text)
        return self.host.run("env --chdir=/ spindrift reload", status)

    def __enter__(self):
        return self

    def __exit__(self, *reason):
        self.daemon.__exit__(*reason)


def inside(host, name):
    return Host(host.shell, [*host.prefix, "env", f"SPINDRIFT_RUN_DIR={TENANTS}/{name}"])


class Stream(Transfer):
    """rping checks each byte that it has had read and written, until the block ends."""

    def __init__(self, client, server, to=PEER):
        self.client = client
        options = f"-V -S 8000 -p {next(ports)} -a {to}"
        listeners = server.has_cm_listener()
        self.processes = [server.watch(f"spindrift run -- rping -s {options}")]
        eventually(lambda: server.has_cm_listener() > listeners)
        self.processes.append(client.watch(f"spindrift run -- rping -c {options}"))

    def pings(self):
        return self.client.stat()["devices"][0]["counters"]["rx_read_requests"]

    def goes_on(self):
        goal = self.pings() + 10
        eventually(lambda: self.has_ended() or self.pings() > goal)
        said = [log() for _, log in self.processes]
        assert not self.has_ended() and said == ["", ""], said


def write_keys(path, *keys):
    draft = path.with_suffix(".next")
    draft.touch(0o600)
    draft.write_text("".join(keys))
    draft.rename(path)
    return [key[-9:-1] for key in keys]


def addresses_of(device):
    return {gid["address"] for gid in device["gids"]}


def test_cores_take_a_tenant_and_a_new_key_under_traffic(machine):
    host, peer = landlord_and_peer(machine)
    old, new = (new_key(machine.shell, name).read_text() for name in ("old", "new"))
    ours, moved, theirs = (machine.shell.directory / name for name in ("ours", "moved", "theirs"))
    for path in (ours, theirs):
        write_keys(path, old)

    def config(keys, *tenants):
        return f'cores = 2\nmetrics = 9479\nkey_file = "{keys}"\n{ETH0}' + "".join(tenants)

    blue = tenant("blue", BLUE)
    with (Site(host, config(ours)) as site, peer.daemon("--iface eth0 --cores 2 --key theirs"),
          Stream(host, peer) as bystander):
        assert site.reload(config(ours)) == "nothing has changed\n"
        said = site.reload(config(ours, blue))
        assert said == (f"added tenant blue on spindrift0, in {TENANTS}/blue: up, "
                        f"key {old[-9:-1]}, RoCE MTU 1024, {BLUE}\n")
        assert f"reload: {said}" in site.log()
        assert BLUE not in addresses_of(devices(host)["spindrift0"])
        with Stream(inside(host, "blue"), peer) as lodger:
            for step, keys in enumerate(([old, new], [new, old], [new])):
                # The first step also names another file.
                ids = write_keys(moved, *keys)
                news = f"now uses key {ids[0]}, and accepts {', '.join(ids)}\n"
                said = site.reload(config(moved, blue))
                assert f"spindrift0 {news}" in said and f"blue {news}" in said
                assert [device["keys"] for device in devices(host).values()] == [ids, ids]
                write_keys(theirs, *keys)
                assert peer.run("spindrift reload") == f"spindrift0 {news}"

                site.reload(config(moved, blue, tenant("green", GREEN, weight=step + 1)))
                green = Stream(inside(host, "green"), peer)
                green.goes_on()
                assert 'device="green"' in fetch(host, "http://127.0.0.1:9479/metrics")
                assert site.reload(config(moved, blue)) == (
                    "removed tenant green; 1 program lost its device\n")
                green.end()
                lodger.goes_on()
                bystander.goes_on()
            assert f"{PEER} is protected by {ids[0]}" in host.run(f"spindrift doctor {PEER}")
            assert "green" not in fetch(host, "http://127.0.0.1:9479/metrics")
            for device in devices(host).values():
                assert {each["key"] for each in device["peers"] if each["key"]} == set(ids)
                assert device["counters"]["spray_channel_restarts"] == 0


@pytest.mark.parametrize("driver", ["socket", *(
    pytest.param(each, marks=LONG) for each in ("af_packet", "af_xdp", "dpdk"))])
def test_a_port_gets_its_first_tenants(machine, driver):
    host, peer = neighbours(machine)
    peer.cut_up_runs()
    own, more = [f"{PORT}/24"], [f"{BLUE}/24", f"{BLUE6}/64", f"{GREEN}/24"]
    before = after = f'{ETH0}driver = "{driver}"\n'
    if driver == "dpdk":
        host.run("ip address flush dev eth0")
        host.nft("table netdev deaf { chain in { type filter hook ingress device eth0 priority 0; "
                 "policy drop; }; }")
        peer.run("ethtool --offload eth0 tx off")
        before, after = (f'[[device]]\ndpdk = "net_af_packet0,iface=eth0"\naddresses = {each}\n'
                         for each in (own, own + more))
    with Site(host, before) as site, peer.daemon(), Stream(host, peer):
        if driver != "dpdk":
            host.script(";".join(f"ip address add {each} dev eth0" for each in more))
        said = site.reload(after + tenant("blue", BLUE, BLUE6) + tenant("green", GREEN))
        assert ("divide the buffers" in said) == (driver == "af_xdp")
        blue = inside(host, "blue")
        eventually(lambda: addresses_of(devices(host)["blue"]) == {BLUE, BLUE6})
        rping(blue, peer, BLUE6, 10)
        # This one never leaves the daemon, and its sender outlasts the receiver's device.
        inner = Stream(blue, inside(host, "green"), GREEN)
        inner.goes_on()
        assert "removed tenant green" in site.reload(after + tenant("blue", BLUE, BLUE6))
        inner.end()
        rping(host, blue, GREEN, 10)
        site.reload(before)
        assert (BLUE in host.run("ip address show")) == (driver != "dpdk")


def state_of(host):
    """All that a reload could change, for the daemon and in the file system."""
    stats = [(name, device["gids"], device["keys"], device["tenant"] and (
        device["tenant"]["weight"], device["tenant"]["quotas"]["queue_pairs"]["limit"]))
        for name, device in devices(host).items()]
    return stats, sorted(host.run(
        "find /run -name spindrift-sysfs -prune -o -printf '%p %i %m %U %G\\n'").splitlines())


def test_a_bad_file_changes_nothing(machine):
    host, peer = landlord_and_peer(machine)
    directory = machine.shell.directory
    third, taken = address(4, 1, 13), address(4, 1, 14)
    key, open_key = new_key(machine.shell), new_key(machine.shell, "open")
    open_key.chmod(0o644)
    host.script(f"""ip address add {third} dev eth0
                    mkdir /run/ramfs; mount -t ramfs -o mode=755 none /run/ramfs""")
    # The parts before each mistake would change a tenant and add one.
    good = ETH0 + tenant("blue", BLUE, weight=5, user=BOB, max_queue_pairs=1) + tenant(
        "green", GREEN, directory="/run/new/green")
    like_a_start = {
        "[[tenant": "my.toml:", tenant("red", third, weight=0): "my.toml:17: weight: bad value",
        tenant("red", BLUE): "used twice", tenant("red", "198.18.9.9"): "eth0 does not have",
        tenant("red", third, key_file=directory / "none"): "my.toml:17: key_file:",
        tenant("red", third, key_file=open_key): "chmod 600"}
    others = {
        tenant("red", third, directory="/proc/red"): "my.toml:17: directory: cannot make /proc/red",
        tenant("red", third, directory="/tmp"): "others can write to /tmp",
        tenant("red", third, directory="/run/new"): "holds another's socket",
        tenant("red", third, directory="/run/ramfs/red", user=BOB): "my.toml:18: user: cannot open",
        tenant("red", PORT): f"my.toml:16: addresses: {PORT} is in use by programs on spindrift0",
        tenant("red", taken): "my.toml:16: addresses: UDP port 4791 is taken"}
    with (Site(host, ETH0 + tenant("blue", BLUE, user=ALICE)) as site, peer.daemon(),
          Stream(host, peer), Stream(user_on(host, ALICE, "blue"), peer)):
        host.run("sysctl net.ipv4.ip_nonlocal_bind=1")
        holder = host.start(shlex.join(["/usr/bin/python3", "-c", f"""import socket
held = socket.socket(type=socket.SOCK_DGRAM); held.bind(("{taken}", 4791))
print(flush=True); input()"""]))
        holder.stdout.readline()
        host.run(f"ip address add {taken} dev eth0")
        eventually(lambda: "is taken" in site.log())
        before = state_of(host)
        for mistake, words in (like_a_start | others).items():
            said = site.reload(good + mistake, status=2)
            assert words in said and said.count("\n") == 1
            assert said.removeprefix("spindrift: ") in site.log()
            if mistake in like_a_start:
                assert said == host.run("spindrift daemon --check --config my.toml", status=2)
        for text, words in (
                ("cores = 2\n" + good, "my.toml:2: cores: a change of `cores` needs a restart"),
                (ETH0 + '[[device]]\ninterface = "lo"', "my.toml:4: adding a [[device]] needs a"),
                (f'key_file = "{key}"\n' + good, "encryption on for spindrift0 needs a restart"),
                (ETH0 + tenant("blue", BLUE, key_file=key), "encryption on for blue needs a rest")):
            assert words in site.reload(text, status=2)
        site.file.unlink()
        assert "cannot read" in host.run("spindrift reload", status=2)
        os.mkfifo(site.file)
        assert "expected a regular file" in host.run("spindrift reload", status=2)
        assert state_of(host) == before


# These differ from the defaults. The next test makes sure that no key is missing.
FOR_A_RESTART = {
    "run_directory": '"/run/other"', "cores": 2, "cpus": "[0]", "idle": '"spin"',
    "hugepages": "false", "metrics": 9479}
FOR_A_DEVICES_RESTART = {
    "name": '"other"', "interface": '"eth0"', "driver": '"af_packet"', "udp_port": 4000,
    "round_trip": '"1ms"', "transport": '"plain"', "cc": '"nscc,target=50us"',
    "plain_cc": '"none"', "path_policy": '"single"', "source_ports": "[49152]", "dscp": 1,
    "cnp_dscp": 1, "cnp_interval": '"1ms"'}


def test_each_key_is_either_taken_or_said_to_need_a_restart(machine):
    manual = (ROOT / "doc/configuration.md").read_text().partition("## Each `[[tenant]]`")[0]
    assert set(re.findall(r"(?m)^\| `(\w+)`", manual)) == {
        *FOR_A_RESTART, *FOR_A_DEVICES_RESTART, "version", "key_file", "weight", "rate",
        "addresses", "dpdk", "vf", "mtu"}
    lo = '[[device]]\ninterface = "lo"\n'
    with Site(machine.namespace(), lo) as site:
        for key, value in (FOR_A_RESTART | FOR_A_DEVICES_RESTART).items():
            line = f"{key} = {value}\n"
            text = (line + lo if key in FOR_A_RESTART else ETH0 if key == "interface"
                    else lo + line)
            assert f"a change of `{key}` needs a restart" in site.reload(text, status=2)
        same = f'cores = 1\n{lo}cc = "NSCC"\nround_trip = "0.1 ms"\nname = "spindrift0"'
        assert site.reload(same) == "nothing has changed\n"
        assert site.reload(lo + 'rate = "1G"\nweight = 2') == "changed spindrift0: rate, weight\n"
        assert site.host.stat()["devices"][0]["settings"]["rate_bits_per_s"] == 1e9


def checked_traffic(user, kind="rc-blocking"):
    """It goes round inside the device. Under `run` it would end with the engine's status."""
    variables = user.run("spindrift env").splitlines()
    process = user.start(shlex.join(["env", *variables, "extension-tests", kind]))
    expect([process], "flowing")
    return process


def test_a_tenant_is_removed_under_its_programs_and_comes_back(machine):
    host, peer = landlord_and_peer(machine)
    blue = tenant("blue", BLUE, user=NOBODY)
    with Site(host, ETH0 + blue) as site:
        container = Container(host, peer, "blue", NOBODY, 5)
        programs = [checked_traffic(container, kind) for kind in ("rc-blocking", "srd-blocking")]
        capture, captured = host.watch("spindrift capture --device blue --output /dev/null")
        eventually(lambda: "capturing" in captured())
        assert site.reload(ETH0) == "removed tenant blue; 2 programs lost its device\n"
        expect(programs, "lost")
        assert capture.wait(timeout=TIMEOUT) == 1 and "tenant has been removed" in captured()
        assert list(devices(host)) == ["spindrift0"]
        for command in ("run -- true", "stat"):
            assert "/run/spindrift has been removed" in container.run(f"spindrift {command}", 1)

        # It may come back with a key, and lose that again while it is idle.
        with_key = tenant("blue", BLUE, user=NOBODY, key_file=new_key(machine.shell))
        assert ": up, key " in site.reload(ETH0 + with_key)
        assert re.match("removed tenant blue\nadded .*: up, RoCE", site.reload(ETH0 + blue))
        tell(programs)
        expect(programs, "flowing")
        for program in programs:
            assert_passed(machine.shell.finish(program).stdout)
    assert "is down" in container.run("spindrift run -- true", 1)


def test_a_user_who_loses_a_tenant_loses_its_open_devices_too(machine):
    host, _ = landlord_and_peer(machine)
    alice, bob = user_on(host, ALICE, "blue"), user_on(host, BOB, "blue")
    member = Host(host.shell, [*inside(host, "blue").prefix, "setpriv", "--reuid=5009",
                               "--regid=5009", "--groups=77"])
    # The service's daemon cannot override a file's permissions.
    bounded = Host(host.shell, [*host.prefix, "setpriv", "--bounding-set=-all,+chown"])
    with Site(bounded, ETH0 + tenant("blue", BLUE, user=ALICE, group=77)) as site:
        barred, staying = checked_traffic(alice), checked_traffic(member)
        alice.start("spindrift run -- rping -s")
        eventually(inside(host, "blue").has_cm_listener)
        assert re.fullmatch("changed tenant blue: user; [12] programs? lost its device\n",
                            site.reload(ETH0 + tenant("blue", BLUE, user=BOB, group=77)))
        assert not inside(host, "blue").has_cm_listener()
        expect([barred], "lost")
        assert "Permission denied" in alice.verbs("true", status=1)
        assert "Permission denied" in alice.run(f"ls {TENANTS}/blue", status=2)
        assert "blue" in bob.verbs("ibv_devices")
        assert site.reload(ETH0 + tenant("blue", BLUE, user=BOB)) == (
            "changed tenant blue: group; 1 program lost its device\n")
        expect([staying], "lost")
        assert "Permission denied" in member.verbs("true", status=1)


@LONG
def test_an_address_that_a_tenant_loses_is_no_longer_its_to_send_from(machine):
    host, peer = landlord_and_peer(machine)
    blue = inside(host, "blue")
    with Site(host, ETH0 + tenant("blue", BLUE)) as site, peer.daemon():
        # Nothing acknowledges these, so only the daemon can stop them.
        command = "spindrift run -- ib_write_bw -c UC -F -D 600 -s 1000"
        peer.start(command)
        eventually(peer.is_listening)
        blue.start(f"{command} {PEER}")
        eventually(lambda: peer.counter("rx_write_requests") > 10)
        assert site.reload(ETH0 + tenant("blue", GREEN)) == "changed tenant blue: addresses\n"
        assert re.findall(r"GID\[.*ffff:([\d.]+)", blue.verbs("ibv_devinfo -v")) == [GREEN] * 3
        sent = blue.counter("tx_packets")
        eventually(lambda: blue.counter("tx_unresolved") > 100)
        assert blue.counter("tx_packets") - sent < 10


@LONG
def test_a_busy_tenant_gets_new_limits_and_keeps_its_connection(machine):
    host, peer = landlord_and_peer(machine)
    blue = inside(host, "blue")
    (machine.shell.directory / "fill.py").write_text(FILL_UP)
    with Site(host, ETH0 + tenant("blue", BLUE)) as site, peer.daemon(), Stream(blue, peer) as busy:
        limits = tenant("blue", BLUE, weight=3, rate_limit="50M", max_regions=1)
        assert site.reload(ETH0 + limits) == (
            "changed tenant blue: weight, rate_limit, max_regions\n")
        busy.goes_on()
        now = devices(host)["blue"]["tenant"]
        assert (now["weight"], now["rate_limit_bits_per_s"]) == (3, 50e6)
        used = now["quotas"]["regions"]["used"]
        assert used > now["quotas"]["regions"]["limit"] == 1
        assert blue.verbs("/usr/bin/python3 fill.py blue").split()[2] == "0"
        site.reload(ETH0 + tenant("blue", BLUE, max_regions=used + 2))
        assert blue.verbs("/usr/bin/python3 fill.py blue").split()[2] == "2"


def test_a_removed_key_ends_the_traffic_that_was_under_it(machine):
    host, peer = neighbours(machine)
    old, new = (new_key(machine.shell, name) for name in ("old", "new"))
    with Site(host, f'key_file = "{old}"\n{ETH0}') as site, peer.daemon("--iface eth0 --key old"):
        stream = Stream(host, peer)
        stream.goes_on()
        assert "encryption off for spindrift0 needs a restart" in site.reload(ETH0, status=2)
        site.reload(f'key_file = "{new}"\n{ETH0}')
        pings = stream.pings()
        eventually(lambda: "has another key" in host.run("spindrift stat"))
        assert stream.pings() == pings
        stream.end()


@LONG
def test_many_reloads_leak_nothing(machine):
    host = machine.namespace()
    key = new_key(machine.shell)
    addresses = [address(4, 1, number) for number in range(100, 164)]
    host.script(";".join(f"ip address add {each} dev lo" for each in addresses))
    lo = 'cores = 2\n[[device]]\ninterface = "lo"\n'
    with Site(host, lo) as site:
        def churn(names):
            for name in names:
                site.reload(lo + tenant(f"t{name}", addresses[0], key_file=key, user=ALICE))
                site.reload(lo + tenant(f"t{name}", addresses[1], key_file=key, user=BOB) +
                            tenant("bad", addresses[2], directory="/tmp"), status=2)
            site.reload(lo)
            return (host.stat()["engine_heap_bytes"],
                    host.run(f"grep -c spindrift-counters /proc/{site.daemon.pid}/maps"))

        def descriptors():
            return len(os.listdir(f"/proc/{site.daemon.pid}/fd"))

        heap, mappings = churn(range(5))
        at_first = descriptors()
        later_heap, later_mappings = churn(range(5, 75))
        assert later_mappings == mappings and later_heap - heap < 70 * 512
        # The daemon closes the last command's connection some time after that has ended.
        eventually(lambda: descriptors() <= at_first)
        site.reload(lo + "".join(tenant(f"t{index}", each) for index, each in enumerate(addresses)))
        assert [addresses_of(each) for each in host.stat()["devices"][1:]] == [
            {each} for each in addresses]


@LONG
def test_a_daemon_that_is_short_of_descriptors_adds_a_whole_tenant_or_none(machine):
    host, _ = landlord_and_peer(machine)
    with Site(host, ETH0) as site:
        before = state_of(host)
        site.write(ETH0 + tenant("blue", BLUE))
        in_use = len(os.listdir(f"/proc/{site.daemon.pid}/fd"))
        for limit in itertools.count(in_use + 4):
            host.run(f"prlimit --pid {site.daemon.pid} --nofile={limit}:")
            reload = host.start("spindrift reload")
            _, complaint = reload.communicate(timeout=TIMEOUT)
            host.run(f"prlimit --pid {site.daemon.pid} --nofile=1000:")
            if reload.returncode == 0:
                break
            assert "Too many open files" in complaint and state_of(host) == before
        assert limit > in_use + 16
        assert BLUE in inside(host, "blue").verbs("ibv_devinfo -v")


def test_only_the_operator_of_a_daemon_may_reload(machine):
    host, _ = landlord_and_peer(machine)
    nobody = shlex.join(AS_NOBODY)
    assert "no daemon answers" in host.run("env SPINDRIFT_RUN_DIR=none spindrift reload", 1)
    for launcher in ("lab", "run --iface eth0", "lab --in-process"):
        assert "no daemon" in host.run(f"spindrift {launcher} -- spindrift reload", status=1)
    with Site(host, ETH0 + tenant("blue", BLUE)) as site:
        site.write(ETH0)
        assert "only root and the daemon's" in host.run(f"{nobody} spindrift reload", status=1)
        assert "a tenant may not" in inside(host, "blue").run("spindrift reload", status=1)
        (machine.shell.directory / "other.toml").write_text("version = 1")
        assert 'started with "my.toml"' in host.run("spindrift reload --config other.toml", 2)
        assert "blue" in devices(host)
    assert "is down" in host.run("spindrift reload", status=1)

    # The unit's command finds a daemon by its file. This one is not root's.
    user = Host(host.shell, [*host.prefix, *AS_NOBODY])
    site.write(f'run_directory = "{machine.shell.directory}/own"\n{ETH0}')
    process, log = user.watch("spindrift daemon --config my.toml")
    eventually(lambda: "ready in" in log() or process.poll() is not None)
    assert user.run("spindrift reload --config my.toml") == "nothing has changed\n"
