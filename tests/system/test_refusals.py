"""A refusal that a person must debug says why, once, and a sound program hears nothing."""

import re

import pytest
from harness import AS_NOBODY, assert_passed, eventually
from hosts import Host, address, neighbours

ENTRANCES = {"ibv_devinfo": "ibv_open_device", "rping -s": "rdma_create_event_channel"}


def complaints(output):
    return [line for line in re.findall(r"(?m)^spindrift: (.*)", output)
            if "did not use a device" not in line]


def test_mistakes_are_explained_once_and_probes_never(shell):
    assert_passed(shell.lab([], "extension-tests", "[mistakes]")[0])


def test_a_program_that_gives_no_gid_is_told(shell):
    done = shell.run("spindrift", "lab", "--", "pair", "ibv_rc_pingpong", status=1)
    assert re.search(r"spindrift: ibv_modify_qp: .* needs a GID.* -g 0", done.stderr)


def test_a_failed_request_is_named_at_both_ends_and_only_in_the_log(shell):
    done = shell.run("spindrift", "lab", "--stats", "stats.json", "--", "extension-tests",
                     "[failed-requests]")
    assert_passed(done.stdout)
    expected = re.findall(r"expect: (.*)", done.stdout)
    assert len(expected) == 14
    for ending in expected:
        assert f"{ending}\n" in done.stderr
    assert "rkey" not in (shell.directory / "stats.json").read_text()


def test_a_program_that_ends_under_traffic_is_not_blamed(shell):
    done = shell.run("spindrift", "lab", "--", "verbs-tests", "a process that runs another*")
    assert_passed(done.stdout)
    [line] = done.stderr.splitlines()
    assert "did not answer" in line


def test_an_mtu_or_an_address_that_the_device_lacks_is_explained(machine):
    host, peer = neighbours(machine)
    host.script("ip address add 198.18.9.1/32 dev lo")
    peer.run("ip link set eth0 mtu 9000")
    with host.daemon(), peer.daemon():
        pingpong = "ibv_rc_pingpong -g 0 -m 4096"
        server = host.start(f"{host.launcher} {pingpong}")
        eventually(host.is_listening)
        peer.verbs(f"{pingpong} {address(4, 1, 1)}", status=1)
        [line] = complaints(machine.shell.finish(server, status=1).stderr)
        assert "path_mtu is 4096, above the port's active MTU of 1024" in line

        [line] = complaints(host.verbs("rping -s -a 198.18.9.1", status=255))
        assert "no device has the address 198.18.9.1" in line and address(4, 1, 1) in line
        # libfabric binds to each of the host's addresses in turn, to see which have a device.
        assert complaints(host.verbs("fi_info -p verbs")) == []


def reasons(host, variables):
    """Returns, for each way in, the call that complained and its reason."""
    outputs = [host.script(f"env {variables} {program} || true") for program in ENTRANCES]
    return [tuple(line.split(": ", 1)) for [line] in map(complaints, outputs)]


def variables_of(host):
    return host.run("spindrift env").replace("export ", "").replace("\n", " ")


def test_no_engine_and_no_permission_are_told_apart(machine):
    host, _ = neighbours(machine)
    host.run("ip address add 198.18.1.11/24 dev eth0")
    user = Host(host.shell, [*host.prefix, *AS_NOBODY])
    listing = ["ibv_get_device_list"] * 2

    def check(who, variables, calls, reason):
        found = reasons(who, variables)
        assert [call for call, _ in found] == list(calls)
        assert all(reason in why for _, why in found), found

    daemon = host.configured('[[device]]\ninterface = "eth0"\n[[tenant]]\nname = "blue"\n'
                             'addresses = ["198.18.1.11"]\nuser = 1001')
    own = variables_of(host)
    tenants = own.replace("/run/spindrift", "/run/spindrift/tenants/blue")
    check(user, tenants, listing, "no permission to use the engine in /run/spindrift/tenants/blue")
    host.run("chmod 600 /run/spindrift/control")
    check(user, own, ENTRANCES.values(), "user 65534 has no permission")
    host.run("chmod 700 /run/spindrift")
    check(user, own, listing, "user 65534 has no permission")
    host.script(f"kill -KILL {daemon.pid}")
    daemon.process.wait()
    check(host, own, listing, "no engine is running in /run/spindrift;")
    host.run("rm -r /run/spindrift")
    check(host, own, listing, "no engine is running in /run/spindrift;")


def test_a_user_whom_the_engine_itself_turns_away_is_told(machine):
    host = machine.namespace()
    machine.shell.share_run_directory()
    held = machine.shell.hold("lab")
    found = reasons(Host(host.shell, [*host.prefix, *AS_NOBODY]), variables_of(host))
    assert [call for call, _ in found] == list(ENTRANCES.values())
    assert all("no permission" in why and "its own command" in why for _, why in found), found
    machine.shell.finish(held)


@pytest.mark.parametrize("program", ["ucx_info -d", "fi_info -p verbs", "ibv_devinfo -v"])
def test_programs_that_probe_hear_nothing(shell, program):
    done = shell.run("spindrift", "lab", "--", *program.split())
    assert "spindrift1" in done.stdout and complaints(done.stderr) == []
