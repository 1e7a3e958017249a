"""Configuration files, and the daemon's options."""

import re

import pytest
from harness import ROOT
from hosts import neighbours, on_this_machine

START = 'version = 1\n[[device]]\ninterface = "no-such-link"\n'
TENANT = START + '[[tenant]]\nname = "a"\naddresses = ["192.0.2.1"]\n'


def complaint(shell, *options):
    done = shell.run("spindrift", "daemon", *options, "--check", status=2)
    assert done.stdout == "" and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize("text, line, named, accepted", [
    ("", 1, "version", "version = 1"),
    ("future = true\nversion = 2", 2, '"2"', "1"),
    ("version = 1", 1, "0 devices", "[[device]]"),
    ("version = 1\n\ncore = 2", 3, '"core"', "cores"),
    ("version = 1\ncores = 17", 2, "17", "1 to 16"),
    ("version = 1\ncores = -1", 2, "-1", "1 to 16"),
    ("version = 1\ncores = 1.5", 2, "1.5", "1 to 16"),
    ("version = 1\ncores = [0, 1]", 2, "cores", "1 to 16"),
    ("version = 1\ncpus = [0, 0]", 2, "cpus", "different"),
    ('version = 1\nidle = "nap"', 2, "nap", "sleep or spin"),
    ('version = 1\nrun_directory = "here"', 2, "here", "absolute"),
    ('version = 1\ninterface = "eth0"', 2, "under a [[device]]", "cores"),
    ('version = 1\n[device]\ninterface = "eth0"', 2, "device", "double brackets"),
    ("version = 1\n[[device]]\ndscp = 1", 2, "no port", "`interface` or `dpdk`"),
    ("cpus = [1023]\n" + START, 1, "CPU 1023", "0"),
    ("cores = 2\ncpus = [0]\n" + START, 2, "1 CPUs for 2 cores", "one for each"),
    (START + "cores = 2", 4, "above the first [[device]]", "driver"),
    (START + "rate = 10G", 4, "G", "quotes"),
    (START + "rate = 10", 4, "rate", "10G"),
    (START + 'rate = "10 GB/s"', 4, "10 GB/s", "bits per second"),
    (START + 'round_trip = "20"', 4, "round_trip", "20us"),
    (START + 'cc = "cubic"', 4, "cubic", "nscc, dcqcn"),
    (START + 'cc = { name = "swift", gain = 0.5 }', 4, "gain", "target"),
    (START + 'cc = "./libmine.so"', 4, "relative", "absolute"),
    (START + 'source_ports = [49152, 49153]', 4, "49153", "multiple of 16"),
    (START + 'weight = 0', 4, "weight", "0.01"),
    (START + 'driver = "xdp"', 4, "xdp", "socket, af_packet or af_xdp"),
    (START + "udp_port = 50000", 4, "50000", "1 to 49151"),
    (START + 'driver = "af_packet"\nudp_port = 4800', 5, "af_packet always uses", "socket"),
    (START + "dscp = 64", 4, "64", "0 to 63"),
    (START + 'name = "../x"', 4, "../x", "letters"),
    (START + "mtu = 9000", 4, "mtu", "`dpdk`"),
    (START + 'interface = "eth1"', 4, "interface", "TOML"),
    (START + 'dpdk = "eth0"', 4, "eth0", "PCI address"),
    (START + 'dpdk = "ffff:ff:1f.7"', 4, "ffff:ff:1f.7", ""),
    (START + 'dpdk = "net_null0"\naddresses = ["192.0.2.1"]', 5, "192.0.2.1", "prefix"),
    (START + '[[device]]\ninterface = "no-such-link"', 5, "twice", "another"),
    (START + '[tenant]\nname = "a"', 4, "tenant", "double brackets"),
    (START + '[[tenant]]\nweight = 2', 4, "no name", "`name`"),
    (START + '[[tenant]]\nname = "a"', 4, "no address", "`addresses`"),
    (TENANT + 'cc = "swift"', 7, "its device's", "rate_limit"),
    (TENANT + 'device = "eth0"', 7, "eth0", "spindrift0"),
    (TENANT + 'user = "no-such-user"', 7, "no-such-user", "a number"),
    (TENANT + 'directory = "here"', 7, "here", "absolute"),
    (TENANT + 'max_ring_memory = 64', 7, "64", "64M"),
    (TENANT + 'max_queue_pairs = 0', 7, "max_queue_pairs", "from 1"),
    (TENANT + '[[tenant]]\nname = "b"\naddresses = ["192.0.2.1"]', 9, "twice", "another"),
    (TENANT.replace('"a"', '"spindrift0"'), 5, "twice", "another"),
    (START, 3, "no-such-link", ""),
], ids=lambda value: str(value)[-24:])
def test_a_mistake_gets_its_file_its_line_and_the_choices(shell, text, line, named, accepted):
    (shell.directory / "my.toml").write_text(text)
    problem, _, expected = complaint(shell, "--config", "my.toml").rpartition("; expected ")
    assert problem.startswith(f"spindrift: my.toml:{line}: ")
    assert named in problem and accepted in expected


DEEP = "a." * 100_000 + "a"


@pytest.mark.parametrize("text", [
    f"{DEEP} = 1", f"[{DEEP}]", f"[[{DEEP}]]", f"a = {{ {DEEP} = 1 }}",
    '"a" . ' * 100_000 + "a = 1",
    "a = " + "[" * 100_000, "a = " + "{ a = " * 100_000, "a." * 32 + "a = 1",
    "a = [" + "{ a.a.a = 1 }," * 50_001 + "]",
    *(f"a = {{ b = {string}, {DEEP} = 1 }}" for string in (
        '"#"', r'"\""', r'"\\"', r"'\'", '""', '"""a""""', "'''a'''''", r'"""\""""', '"\'"')),
], ids=lambda text: text[:24])
def test_deep_nesting_gets_its_line(shell, text):
    (shell.directory / "my.toml").write_text(f"version = 1 # it's\n{text}\n")
    assert "my.toml:2: nested too deeply" in complaint(shell, "--config", "my.toml")


def test_the_deepest_nesting_allowed_is_parsed(shell):
    key = "a." * 31 + "a"
    (shell.directory / "my.toml").write_text(
        f"version = 1\n[{key}]\n{key} = " + f"{{ {key} = " * 32 + "1.5" + " }" * 32)
    assert 'unknown key "a"' in complaint(shell, "--config", "my.toml")


@pytest.mark.parametrize("options, named, accepted", [
    ([], "nothing to serve", "--iface NAME or --config FILE"),
    (["--iface", "a", "--config", "b"], "both", "--iface NAME or --config FILE"),
    (["--iface", "lo", "--driver", "af_packet"], "--iface: no Ethernet", ""),
    (["--iface", "a", "--cores", "0"], "--cores", "1 to 16"),
    (["--iface", "a", "--driver", "dpdk"], "--driver", "af_xdp"),
    (["--config", "a", "--cores", "2"], "--cores", "--iface"),
    (["--config", "missing.toml"], "No such file", "TOML"),
    (["--config", "."], "Is a directory", "TOML"),
    (["--config", "/dev/zero"], "/dev/zero", "UTF-8"),
])
def test_a_bad_option(shell, options, named, accepted):
    problem, _, expected = complaint(shell, *options).partition("; expected ")
    assert named in problem and accepted in expected


def test_a_missing_interface_gets_those_that_there_are(machine):
    host, peer = neighbours(machine)
    host.wire("eth1", peer, "eth1")
    for command, offered in (("daemon --iface eth2 --driver af_packet", "eth0 or eth1"),
                             ("run --iface eth2 -- true", "lo, eth0 or eth1")):
        assert host.run(f"spindrift {command}", status=2).endswith(f"expected {offered}\n")


def test_a_tenants_address_must_be_on_its_interface(machine):
    host, _ = neighbours(machine)
    (machine.shell.directory / "my.toml").write_text(TENANT.replace("no-such-link", "eth0"))
    assert host.run("spindrift daemon --config my.toml --check", status=2).endswith(
        "ip address add 192.0.2.1 dev eth0\n")


def test_all_spellings_are_read_alike(machine):
    host, _ = neighbours(machine)

    def summary(rate, time, start="", newline="\n"):
        text = (f'{start}version = 1\n[[device]]\ninterface = "eth0" # a comment\n'
                f'rate = "{rate}"\nround_trip = "{time}"\n')
        (machine.shell.directory / "my.toml").write_bytes(text.replace("\n", newline).encode())
        return host.run("spindrift daemon --config my.toml --check")

    plain = summary("10G", "20us")
    assert "rate 10 Gbit/s, round trip 20 us" in plain
    assert summary("10 Gbit/s", "20 \u00b5s", "\ufeff", "\r\n") == plain
    assert summary("10g", "20US") == plain
    assert summary(" 10000\u00a0MBIT/S ", "0.02 ms") == plain
    assert host.run("ls /run") == ""


@pytest.mark.parametrize("example", sorted((ROOT / "config").glob("*.toml")),
                         ids=lambda path: path.name)
def test_the_examples_pass_the_check(machine, example):
    host, peer = neighbours(machine)
    host.wire("eth1", peer, "eth1")
    host.script("ip address add 192.0.2.11 dev eth0; ip address add 192.0.2.12 dev eth0")
    text = on_this_machine(example, "net_null0")
    (machine.shell.directory / example.name).write_text(text)
    assert "\nok: " in host.run(f"spindrift daemon --config {example.name} --check")


def test_the_fuzzers_corpus_gets_one_line_each(shell):
    for path in (ROOT / "tests/fuzz/corpus/config").iterdir():
        # An interface of no host's, so that the check cannot pass.
        (shell.directory / "my.toml").write_bytes(
            path.read_bytes() + b'\n[[device]]\ninterface = "no-such-link"\n')
        assert "my.toml" in complaint(shell, "--config", "my.toml"), path


def test_every_key_is_documented(shell):
    documented = (ROOT / "doc/configuration.md").read_text()
    for text in ("version = 1\nx = 1", START + "x = 1", TENANT + "x = 1"):
        (shell.directory / "my.toml").write_text(text)
        keys = re.findall(r"\w+", complaint(shell, "--config", "my.toml").partition("expected")[2])
        assert len(keys) > 5
        assert [key for key in keys if not re.search(rf"`\[*{key}\]*`", documented)] == ["or"]
