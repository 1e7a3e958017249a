"""A daemon's side of its tenants' PCI functions, and the agent's command line, with no guest."""

import shlex

import pytest
from harness import AS_NOBODY, NOBODY, TIMEOUT
from test_config import TENANT, complaint
from test_reload import ETH0, Site, tenant
from test_tenants import BLUE, GREEN, OTHER_USER, devices, landlord_and_peer

# It asks for the features, as QEMU does first, and then, if told to, waits for a hang-up.
HYPERVISOR = """
import socket, struct, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect(sys.argv[1])
    link.sendall(struct.pack("III", 1, 1, 0))
    print(struct.unpack("=IIIQ", link.recv(20, socket.MSG_WAITALL))[3] >> 32 & 1, flush=True)
    assert len(sys.argv) == 2 or link.recv(1) == b""
"""
LISTENER = """
import socket, sys
with socket.socket(socket.AF_UNIX) as own:
    own.bind(sys.argv[1]); own.listen(); own.setblocking(False)
    print(flush=True); sys.stdin.read()
    try: own.accept()
    except BlockingIOError: print("undisturbed")
"""
SOCKET = 'vhost_user_socket = "/run/a"\n'
SECOND = '[[tenant]]\nname = "b"\naddresses = ["192.0.2.2"]\n'


def python(script, *words):
    return shlex.join(["/usr/bin/python3", "-IS", "-c", script, *words])


def answers(host, path, *prefix):
    return host.run(f"{shlex.join(prefix)} {python(HYPERVISOR, path)}") == "1\n"


def attach(host, path):
    process = host.start(python(HYPERVISOR, path, "wait"))
    assert process.stdout.readline() == "1\n"
    return process


@pytest.mark.parametrize("text, line, named", [
    ('vhost_user_socket = "card.sock"', 7, "absolute"),
    ('vhost_user_socket = "/run/"', 7, "a file's"),
    ('vhost_user_socket = "/run/a\\u0000b"', 7, "a file's"),
    (f'vhost_user_socket = "/{"a" * 107}"', 7, "107 bytes"),
    ('dma_device = "dma_skeleton0"', 7, "`vhost_user_socket`"),
    (SOCKET + 'dma_device = ""', 8, "dma_skeleton0"),
    (SOCKET + 'dma_device = "a,b=c"', 8, "dma_skeleton0"),
    (SOCKET + SECOND + SOCKET, 11, "twice"),
    (f'{SOCKET}dma_device = "d"\n{SECOND}vhost_user_socket = "/b"\ndma_device = "d"', 13, "twice"),
], ids=lambda value: str(value)[-24:])
def test_a_bad_key(shell, text, line, named):
    (shell.directory / "my.toml").write_text(TENANT + text)
    said = complaint(shell, "--config", "my.toml")
    assert said.startswith(f"spindrift: my.toml:{line}: ") and named in said


def test_a_socket_takes_the_place_of_nothing_but_a_stale_one(machine):
    host, _ = landlord_and_peer(machine)
    host.script("echo precious >/run/file; ln -s nowhere /run/link; ln -s . /run/here")
    listener = host.start(python(LISTENER, "/run/live"))
    listener.stdout.readline()

    def config(path):
        return (ETH0 + tenant("blue", BLUE, vhost_user_socket="/run/blue.sock")
                + tenant("green", GREEN, vhost_user_socket=path))

    for path, problem in {
            "/run/file": "is no socket", "/run/link": "is no socket", "/mnt": "is no socket",
            "/run/live": "another program's", "/run/file/below": "Not a directory",
            "/run/here/blue.sock": "used twice", "/run/spindrift/control": "the daemon needs",
            "/run/spindrift/tenants/green/control": "the daemon needs",
            "/run/spindrift/tenants": "the daemon needs",
            "/run/spindrift/tenants/blue/mine": "another tenant's"}.items():
        (machine.shell.directory / "my.toml").write_text("version = 1\n" + config(path))
        for check in ("--check", ""):
            said = host.run(f"spindrift daemon --config my.toml {check}", status=2)
            assert said.startswith("spindrift: my.toml:11: ") and problem in said
    assert host.run("ls -A /run").split() == ["file", "here", "link", "live"]
    assert host.run("cat /run/file") == "precious\n"
    assert machine.shell.finish(listener).stdout == "undisturbed\n"

    killed = Site(host, config("/run/live")).daemon
    assert "function at /run/live" in host.run("spindrift daemon --config my.toml --check")
    host.script(f"kill -9 {killed.pid}")
    killed.process.wait(timeout=TIMEOUT)
    with Site(host, config("/run/live")):
        assert answers(host, "/run/live") and answers(host, "/run/blue.sock")
    assert host.run("ls -A /run").split() == ["file", "here", "link", "spindrift"]


def test_a_reload_adds_changes_and_removes_functions_or_changes_nothing(machine):
    host, _ = landlord_and_peer(machine)
    first, second = "/run/vms/first", "/run/vms/second"

    def config(blue, green=None):
        return ("cores = 2\n" + ETH0 + tenant("blue", BLUE, **blue)
                + (tenant("green", GREEN, **green) if green is not None else ""))

    def ring_limit(name):
        return devices(host)[name]["tenant"]["quotas"]["ring_bytes"]["limit"]

    blue = {"vhost_user_socket": first, "user": NOBODY, "dma_device": "dma_skeleton0"}
    with Site(host, config({})) as site:
        assert site.reload(config(blue)) == (
            "changed tenant blue: user, max_ring_memory, vhost_user_socket, dma_device\n")
        assert ring_limit("blue") == 1 << 30
        assert answers(host, first, *AS_NOBODY)
        stranger = f"setpriv --reuid={OTHER_USER} --regid={OTHER_USER} --clear-groups"
        assert "PermissionError" in host.run(f"{stranger} {python(HYPERVISOR, first)}", status=1)

        qemu = attach(host, first)
        before = host.run("find /run -printf '%p %i\\n'")
        said = site.reload(config(blue | {"vhost_user_socket": "/run/new/blue"},
                                  {"vhost_user_socket": "/run/new/green", "dma_device": "none"}), 2)
        assert "my.toml:15: " in said and "none" in said
        assert host.run("find /run -printf '%p %i\\n'") == before

        green = {"vhost_user_socket": second, "group": OTHER_USER, "max_ring_memory": "2G"}
        assert f"with a function at {second}" in site.reload(config(blue | {"weight": 2}, green))
        assert ring_limit("green") == 2 << 30
        assert answers(host, second, *stranger.split())
        assert qemu.poll() is None

        # They swap their sockets, and the DMA device changes hands.
        site.reload(config({"vhost_user_socket": second, "user": NOBODY},
                           green | {"vhost_user_socket": first, "dma_device": "dma_skeleton0"}))
        machine.shell.finish(qemu)
        assert answers(host, second, *AS_NOBODY) and answers(host, first, *stranger.split())

        qemus = [attach(host, path) for path in (first, second)]
        site.reload(config({}))
        for qemu in qemus:
            machine.shell.finish(qemu)
        assert host.run("ls -A /run/vms") == ""


@pytest.mark.parametrize("options, named", [
    ([], "expected --function PCI_ADDRESS"),
    (["--function", "eth0"], "0000:01:00.0"),
    (["--function", "../0000:01:00.0"], "0000:01:00.0"),
    (["--function", "ffff:ff:1f.7", "--function", "ffff:ff:1f.6"], "one function"),
    (["--function", "ffff:ff:1f.7", "--user", "no-such-user"], "no-such-user"),
    (["--function", "ffff:ff:1f.7", "--run-dir"], "--run-dir"),
])
def test_the_agent_refuses_a_bad_option(shell, options, named):
    said = shell.run("spindrift", "agent", *options, status=2).stderr
    assert named in said and said.count("\n") == 1


def test_an_agent_that_cannot_start_leaves_nothing(machine):
    host = machine.namespace()
    agent = "spindrift agent --function ffff:ff:1f.7"
    assert "ffff:ff:1f.7" in host.run(agent, status=1)
    assert "needs root" in host.run(f"{shlex.join(AS_NOBODY)} {agent}", status=1)
    assert host.run("ls -A /run") == ""
