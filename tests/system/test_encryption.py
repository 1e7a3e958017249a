"""Stock programs under a key: in the lab, and between hosts whose keys match or do not."""

import json
import re

import independent
import pytest
from harness import (BUILD, HARSH, MPI_TRANSPORTS, MPIRUN, TIMEOUT, assert_passed,
                     assert_ranks_agree, eventually, memif, new_key, total)
from hosts import Host, Transfer, address, converse, neighbours, routed, rping, run_the_usual

ENDS = address(4, 1, 1), address(4, 1, 2)
QUICK = "~[large]~[multicast]"


def check_all_was_sealed(stats):
    assert total(stats, "handshakes") > 0 and total(stats, "rx_unsealed") == 0
    assert {peer["protection"] for device in stats["devices"] for peer in device["peers"]} == {
        "protected"}


@pytest.mark.parametrize("fabric", [[], HARSH], ids=["perfect", "harsh"])
def test_the_verbs_suite(shell, fabric):
    output, stats = shell.lab([*fabric, "--key", new_key(shell)], "verbs-tests",
                              QUICK + "~[lossless]" * bool(fabric), timeout=3 * TIMEOUT)
    assert_passed(output)
    assert total(stats, "handshakes") > 0 and total(stats, "rx_unsealed") == 0
    for counter in ("rx_tag_errors", "rx_replays"):
        assert (total(stats, counter) > 0) == bool(fabric)


def test_srd(shell):
    output, stats = shell.lab([*HARSH, "--key", new_key(shell)], "extension-tests", "[srd]")
    assert_passed(output)
    assert total(stats, "srd_sent") > 0
    check_all_was_sealed(stats)


@pytest.mark.long
@pytest.mark.parametrize("over", MPI_TRANSPORTS)
def test_open_mpi(shell, over):
    output, stats = shell.lab([*HARSH, "--key", new_key(shell)],
                              *f"{MPIRUN} -n 4 {MPI_TRANSPORTS[over]} mpi-collectives".split())
    assert_ranks_agree(output, 4)
    assert total(stats, "rx_bytes") > 4 * 3 * 12 << 20 and total(stats, "rx_tag_errors") > 0
    check_all_was_sealed(stats)


@pytest.mark.parametrize("placement", [[], ["--in-process"]], ids=["daemon", "in-process"])
def test_a_capture_has_no_payload_key_or_address_of_memory(shell, placement):
    def shown(*options):
        output, _ = shell.lab([*placement, *options, "--pcap", "lab.pcap"], "sh", "-c", """set -e
            pair ib_write_bw -F -n 5
            for kind in ud uc; do pair ibv_${kind}_pingpong -g 0 -n 5; done""")
        rkey, memory = re.search(r"remote address:.* RKey 0x(\w+) VAddr 0x(\w+)", output).groups()
        wanted = {"R_Key": int(rkey, 16).to_bytes(4, "big"), "payload": b"\x7b" * 16,
                  "address": int(memory, 16).to_bytes(8, "big")[:6], "greeting": b"SPINDRFT"}
        capture = shell.directory / "lab.pcap"
        content = capture.read_bytes()
        opcodes = {payload[0] for _, payload in independent.udp_payloads(capture)}
        capture.unlink()
        # Any four bytes turn up by chance in so much ciphertext, but not in each of the WRITEs.
        return {name for name, each in wanted.items() if content.count(each) >= 2}, opcodes

    assert shown()[0] == {"R_Key", "payload", "address", "greeting"}
    assert shown("--key", new_key(shell)) == (set(), {independent.HANDSHAKE, independent.SEALED})


def test_a_captured_write_is_decrypted_from_the_manual_and_its_exported_key(shell):
    independent.check_exported_write(shell, BUILD / "tests/unit-tests")


def test_groups_are_refused_and_not_advertised(shell):
    output, _ = shell.lab(["--key", new_key(shell)], "sh", "-c",
                          "ibv_devinfo -v; ! mckey -m 239.1.2.3 -b 127.0.0.1 2>&1")
    assert re.search(r"max_mcast_grp:\s+0\n", output) and "Operation not supported" in output


@pytest.mark.parametrize("mode", ["write", "read", "storage"])
def test_perf_checks_every_byte_while_it_is_lossy(shell, mode):
    report = json.loads(shell.run("spindrift", "perf", mode, "--key", new_key(shell), "--check",
                                  "--loss=2%", "--corrupt=0.5%", "--cores=2", "--duration=500ms",
                                  "--interval=100ms", "--json").stdout)
    assert report["encrypted"] and report["total"]["checked_bytes"] > 0


def test_perfs_ends_must_have_the_same_key(machine):
    host, shell = machine.namespace(), machine.shell
    key = new_key(shell)
    _, log = host.watch(f"spindrift perf --server --key {key} -- --vdev {memif(shell, 'server')}")
    eventually(lambda: "waiting for clients" in log())
    for option, status, words in (("", 1, "only one end has a key"),
                                  (f"--key {new_key(shell, 'other')}", 1, "different keys"),
                                  (f"--key {key}", 0, "all right")):
        assert words in host.run(f"spindrift perf --client 127.0.0.1 --check --duration 300ms "
                                 f"{option} -- --vdev {memif(shell, 'client')}", status)


@pytest.mark.parametrize("family, mtu, drivers", [(4, 1500, ("socket", "socket")),
                                                  (6, 9000, ("af_packet", "socket"))])
def test_cores_of_two_daemons_through_a_harsh_router(machine, family, mtu, drivers):
    server, client, router = routed(machine, mtu)
    router.filter("udp dport 4791 numgen random mod 50 == 0 drop")
    # The kernel would drop a packet whose checksum is wrong, and IPv6 must have one.
    if family == 4:
        router.filter("udp dport 4791 numgen random mod 200 == 0 "
                      "@th,200,8 set 0x55 udp checksum set 0")
    options = f"--iface eth0 --cores 2 --key {new_key(machine.shell)} --driver"
    with server.daemon(f"{options} {drivers[0]}"), client.daemon(f"{options} {drivers[1]}"):
        run_the_usual(server, client, (address(family, 1, 1), address(family, 2, 2)), 50)
        stats = server.stat()
        check_all_was_sealed(stats)
        assert stats["devices"][0]["mtu"] == (1024 if mtu == 1500 else 4096)
        assert total(stats, "tx_too_long") == 0 and client.counter("spray_resent") > 0
        assert (total(stats, "rx_tag_errors") > 0) == (family == 4)


def test_programs_in_process_come_and_go_beside_a_daemon(machine):
    """Each is a new engine, which lacks the keys that the daemon made with the last."""
    server, client = neighbours(machine)
    key = new_key(machine.shell)
    server.launcher = f"spindrift run --iface eth0 --in-process --key {key} --"
    program = "ibv_ud_pingpong -g 0 -c -s 1000 -n 100"
    with client.daemon(f"--iface eth0 --key {key}"):
        for _ in range(2):
            output = converse(server, program, client, f"{program} {ENDS[0]}", server.is_listening)
            assert output.count("100 iters") == 2
        assert client.counter("handshakes") == 2
        assert f"protected by key {key.read_text()[-9:]}" in client.run("spindrift stat")


@pytest.mark.parametrize("has_another", [True, False], ids=["another", "none"])
def test_a_wrong_or_missing_key_is_named_at_both_ends(machine, has_another):
    hosts = neighbours(machine)
    options = [f"--key {new_key(machine.shell)}",
               f"--key {new_key(machine.shell, 'other')}" * has_another]
    causes = (["has another key"] * 2 if has_another else ["has no key", "needs a key"])
    states = (["wrong-key"] * 2 if has_another else ["peer-has-no-key", "peer-needs-key"])
    with hosts[0].daemon(f"--iface eth0 {options[0]}") as first:
        # An engine that `run` starts has no log, so `run` says it.
        hosts[1].launcher = f"spindrift run --iface eth0 {options[1]} --"
        program = "ib_write_bw -F -n 5 --qp-timeout 10"
        assert f"{ENDS[0]} {causes[1]}" in converse(
            hosts[0], program, hosts[1], f"{program} {ENDS[0]}", hosts[0].is_listening, status=1)
        assert hosts[0].counter("rx_write_requests") == 0
        assert first.log().count(f"{ENDS[1]} {causes[0]}") == 1
        with hosts[1].daemon(f"--iface eth0 {options[1]}"):
            for host, peer, cause, state in zip(hosts[::-1], ENDS, causes[::-1], states[::-1]):
                finding = host.run(f"spindrift doctor {peer}", status=1)
                assert re.search(rf"PROBLEM +key +{peer} {cause}.*\n +Fix: give .*\n\Z", finding)
                assert f"peer {peer}: {cause}" in host.run("spindrift stat")
                [listed] = host.stat()["devices"][0]["peers"]
                assert listed["protection"] == state


def test_a_key_is_rotated_as_the_manual_says_and_no_connection_is_lost(machine):
    hosts = neighbours(machine)
    old, new = (new_key(machine.shell, name).read_text() for name in ("old", "new"))
    files = [new_key(machine.shell, f"key{index}") for index in range(2)]
    for file in files:
        file.write_text(old)
    with (hosts[0].configured(f'key_file = "{files[0]}"\n[[device]]\ninterface = "eth0"') as daemon,
          hosts[1].daemon(f"--iface eth0 --key {files[1]}"), Transfer(*hosts) as transfer):
        files[0].write_text(old[:40])
        eventually(lambda: "the keys stay as they were" in daemon.log())
        for lines in ([old, new], [new, old], [new]):
            for host, file in zip(hosts, files):
                file.write_text("".join(lines))
                ids = [line[-9:-1] for line in lines]
                eventually(lambda: host.stat()["devices"][0]["keys"] == ids)
                transfer.goes_on()
        for host in hosts:
            assert host.stat()["devices"][0]["peers"][0]["key"] == new[-9:-1]
            assert host.counter("spray_channel_restarts") == 0
        assert re.search(r"PROTECTION\n.* protected\n", hosts[0].run("spindrift stat --by peer"))
        assert old[16:30] not in daemon.log() and new[16:30] not in daemon.log()
    with (hosts[0].daemon(f"--iface eth0 --key {files[0]}"),
          hosts[1].daemon(f"--iface eth0 --key {files[1]}")):
        finding = hosts[1].run(f"spindrift doctor {ENDS[0]}")
        assert f"{ENDS[0]} is protected by {new[-9:-1]}" in finding
        assert "packets of 1160 bytes get through" in finding


def test_a_tenant_has_its_own_key_or_else_its_devices(machine):
    host, peer = neighbours(machine)
    cluster, own = new_key(machine.shell), new_key(machine.shell, "own")
    addresses = {"blue": address(4, 1, 11), "green": address(4, 1, 12)}
    for each in addresses.values():
        host.run(f"ip address add {each}/24 dev eth0")
    config = f"""[[device]]\ninterface = "eth0"\nkey_file = "{cluster}"
        [[tenant]]\nname = "blue"\naddresses = ["{addresses['blue']}"]\nkey_file = "{own}"
        [[tenant]]\nname = "green"\naddresses = ["{addresses['green']}"]"""
    tenants = {name: Host(host.shell, [*host.prefix, "env",
                                       f"SPINDRIFT_RUN_DIR=/run/spindrift/tenants/{name}"])
               for name in addresses}
    with host.configured(config):
        for key, name, other in ((own, "blue", "green"), (cluster, "green", "blue")):
            with peer.daemon(f"--iface eth0 --key {key}"):
                rping(tenants[name], peer, addresses[name], 10)
                client = peer.start(f"spindrift run -- rping -c -C 1 -a {addresses[other]}")
                eventually(lambda: "has another key" in tenants[other].run("spindrift stat"))
                client.terminate()
