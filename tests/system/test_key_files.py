"""`keygen`, what is taken as a key file, and where a key must never show."""

import json
import re
from pathlib import Path

import independent
import pytest
from harness import AS_NOBODY, eventually, new_key
from hosts import Host, address, neighbours


def test_keygen_writes_a_new_key_for_its_owner_and_never_overwrites(shell):
    done = shell.run("sh", "-c", "umask 0; spindrift keygen one && spindrift keygen two")
    one, two = (shell.directory / name for name in ("one", "two"))
    text = one.read_text()
    assert re.fullmatch(r"spindrift-key-1:[0-9a-f]{72}\n", text) and text != two.read_text()
    assert one.stat().st_mode & 0o777 == 0o600
    assert done.stdout.startswith(f"wrote key {independent.ClusterKey(text).id.hex()} to one\n")
    (shell.directory / "link").symlink_to("elsewhere")
    for name in ("one", "link"):
        assert "never overwritten" in shell.run("spindrift", "keygen", name, status=2).stderr
    assert one.read_text() == text and not (shell.directory / "elsewhere").exists()
    assert "No such file" in shell.run("spindrift", "keygen", "no/key", status=1).stderr
    assert "expected FILE" in shell.run("spindrift", "keygen", status=2).stderr


@pytest.mark.parametrize("command", ["lab --key key -- touch ran", "run --key key -- touch ran",
                                     "run --in-process --key key -- touch ran", "perf --key key",
                                     "daemon --iface lo --key key --check",
                                     "daemon --config config.toml --check"])
def test_a_bad_key_file_is_refused_with_the_reason(shell, command):
    key = new_key(shell)
    line = key.read_text()
    (shell.directory / "config.toml").write_text(
        f'version = 1\n[[device]]\ninterface = "lo"\nkey_file = "{key}"\n')

    def complaint():
        done = shell.run("spindrift", *command.split(), status=2)
        assert line[16:30] not in done.stderr and done.stderr.count("\n") == 1
        origin = "config.toml:4: key_file" if "config" in command else "--key"
        assert f"{origin}: {key}" in done.stderr
        return done.stderr

    key.chmod(0o640)
    assert "others may read or change it (mode 0640)" in complaint()
    key.chmod(0o600)
    key.write_text(line[:50])
    assert "line 1 is too short" in complaint()
    key.write_text(line[:20] + ("1" if line[20] == "0" else "0") + line[21:])
    assert "line 1 is damaged" in complaint()
    key.unlink()
    assert "No such file" in complaint()
    key.mkdir()
    assert "not a regular file" in complaint()
    assert not (shell.directory / "ran").exists()


def test_what_cannot_have_a_key_is_refused(shell):
    key = new_key(shell)
    for words, reason in (
            (["lab", "--key", key, "--transport", "plain", "--", "true"], "neither sent"),
            (["perf", "raw", "--key", key], "no transport to protect"),
            (["lab", "--key", "", "--", "true"], "bad value"),
            (["lab", "--key", key.read_text().strip(), "--", "true"], "this is a key")):
        complaint = shell.run("spindrift", *words, status=2).stderr
        assert reason in complaint and key.read_text()[16:30] not in complaint
    for lines, reason in ((f'key_file = "{key}"\ntransport = "plain"', "neither sent"),
                          ('key_file = "key"', "the absolute path")):
        (shell.directory / "config.toml").write_text(
            f'version = 1\n[[device]]\ninterface = "lo"\n{lines}\n')
        assert reason in shell.run("spindrift", "daemon", "--config", "config.toml", "--check",
                                   status=2).stderr


def test_a_pasted_key_is_the_same_key(shell):
    key = new_key(shell)
    line = key.read_text().strip()
    key.write_bytes(f"\ufeff# the cluster's\r\n  {line} \r\n".encode())
    assert shell.lab(["--key", key], "true")[1]["devices"][0]["keys"] == [line[-8:]]


@pytest.mark.parametrize("engine", [["run"], ["lab", "--in-process"]], ids=" ".join)
def test_a_command_with_a_key_never_joins_an_engine_without_it(shell, engine):
    shell.share_run_directory()
    key, other = new_key(shell), new_key(shell, "other")
    for options, reason in (([], "with no key"), (["--key", other], "with another key")):
        held = shell.hold(*engine, *options)
        assert reason in shell.run("spindrift", "run", "--key", key, "--", "touch", "ran",
                                   status=1).stderr
        if options:
            for own in (options, []):
                shell.run("spindrift", "run", *own, "--", "ibv_devinfo")
        shell.finish(held)
    assert not (shell.directory / "ran").exists()


def secrets_in(pid, secrets):
    """Returns those that a core dump would have, and those in the memory that it leaves out."""
    found = {False: set(), True: set()}
    regions = re.findall(r"(?ms)^([0-9a-f]+)-([0-9a-f]+) rw.*?^Rss: +(\d+).*?^VmFlags:(.*?)$",
                         Path(f"/proc/{pid}/smaps").read_text())
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, resident, flags in regions:
            start, end, is_left_out = int(start, 16), int(end, 16), "dd" in flags.split()
            # DPDK's are left out too, and are large.
            if resident != "0" and not (is_left_out and end - start > 4 << 20):
                memory.seek(start)
                content = memory.read(end - start)
                found[is_left_out] |= {name for name, each in secrets.items() if each in content}
    return found[False], found[True]


@pytest.mark.parametrize("placement", ["", "--in-process"], ids=["shared", "in-process"])
def test_an_independent_peer_gets_keys_that_no_dump_or_listing_has(machine, placement):
    host, peer = neighbours(machine)
    key = new_key(machine.shell)
    launcher, log = host.watch(f"env SPINDRIFT_RUN_DIR=run spindrift run --iface eth0 --key {key} "
                               f"{placement} -- stdbuf -oL ibv_asyncwatch")
    eventually(lambda: "async event FD" in log())
    packet_keys = json.loads(peer.run(f"/usr/bin/python3 -B {independent.__file__} {key} "
                                      f"{address(4, 1, 2)} {address(4, 1, 1)}"))
    listing = host.run("env SPINDRIFT_RUN_DIR=run spindrift stat --json")
    stats = json.loads(listing)
    assert [each["protection"] for each in stats["devices"][0]["peers"]] == ["protected"]

    cluster = independent.ClusterKey(key.read_text())
    secrets = {"key": cluster.secret, "psk": cluster.psk, "mac": cluster.mac_key,
               "sending": bytes.fromhex(packet_keys[0]), "receiving": bytes.fromhex(packet_keys[1])}
    assert not any(each.hex() in listing + log() for each in secrets.values())
    secrets["line"] = cluster.secret.hex().encode()
    engine = stats["clients"][0]["pid"] if placement else stats["engine_pid"]
    dumped, left_out = secrets_in(engine, secrets)
    assert not dumped and {"psk", "mac", "sending", "receiving"} <= left_out
    assert secrets_in(launcher.pid, secrets) == (set(), set())


def test_a_client_of_the_daemons_own_user_cannot_read_its_memory(machine):
    host, _ = neighbours(machine)
    user = Host(machine.shell, [*host.prefix, *AS_NOBODY, "env", "SPINDRIFT_RUN_DIR=run"])
    user.run("spindrift keygen key")
    for option, status in (("", 0), ("--key key", 2)):
        with user.daemon(f"--iface eth0 {option}") as daemon:
            user.verbs(f"sh -c 'ibv_devinfo && exec 3</proc/{daemon.pid}/mem'", status)
