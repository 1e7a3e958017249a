"""A host that misbehaves harms only itself, and guests are kept apart as tenants are."""

import json
import re
import signal

import pytest
from cards import DISK, DMA, WITHOUT_ATS, await_line
from dpu.rig import PEER
from harness import assert_passed, await_server, cases, eventually

LONG = pytest.mark.long
MISDEEDS = [case.values[0] for case in cases("extensions") if case.values[1] == "[host]"]


class Bystander:
    """Its checked traffic shares the card's one core, and its requests the control thread."""

    def __init__(self, card, host, device):
        self.card, self.host, self.device = card, host, device
        command = f"spindrift run -- rping -V -S 2000 -a {PEER} -p 7000"
        self.ends = [card.peer.watch(f"{command} -s")]
        eventually(card.peer.has_cm_listener)
        self.ends.append(host.watch(f"{command} -c"))
        self.goes_on()

    def goes_on(self):
        def received():
            for process, log in self.ends:
                assert process.poll() is None, log()
            return self.card.counters(self.device)["rx_send_requests"]

        goal = received() + 50
        eventually(lambda: received() > goal)
        assert_passed(self.host.verbs("verbs-tests 'a READ sees the WRITE before it*'"))


@pytest.fixture
def neighbour(card):
    return Bystander(card, card.green.user, "green")


def queue_pairs_of(card, tenant):
    return card.rig.card.device(tenant)["tenant"]["quotas"]["queue_pairs"]["used"]


@pytest.mark.parametrize("copier", ["core", pytest.param("dma", marks=LONG)])
def test_a_host_that_lies_about_its_memory_harms_only_itself(card_rig, copier):
    card_rig.configure(**{"blue": DMA} if copier == "dma" else {})
    user = card_rig.blue.user
    bystander = Bystander(card_rig, card_rig.own, "spindrift0")
    output = user.verbs("host-tests [host]")
    assert_passed(output)
    assert f"in {len(MISDEEDS)} test cases" in output
    bystander.goes_on()
    eventually(lambda: queue_pairs_of(card_rig, "blue") == 0)


@LONG
def test_so_does_one_that_unmaps_even_its_mailbox(card, neighbour):
    program, log = card.blue.user.watch("spindrift run -- host-tests unmap-everything")
    await_line(program, log, "unmapped")
    neighbour.goes_on()
    card.blue.signal_agent("KILL")
    eventually(lambda: queue_pairs_of(card, "blue") == 0)
    card.blue.replace_agent()
    assert_passed(card.blue.user.verbs("verbs-tests 'a READ sees the WRITE before it*'"))
    neighbour.goes_on()


@pytest.mark.parametrize("beside", ["the card's own", pytest.param("a guest", marks=LONG)])
def test_a_host_that_stops_answering_holds_up_nobody(card, beside):
    blue = card.blue
    bystander = (Bystander(card, card.green.user, "green") if beside == "a guest"
                 else Bystander(card, card.own, "spindrift0"))
    # It never stops making and destroying objects, with new pages, under traffic.
    program, log = blue.user.watch(
        """spindrift run -- sh -c 'while host-tests "no byte*"; do echo round; done'""")
    before = card.counters("blue")["host_stored_bytes"]
    for _ in range(3):
        await_server(program, lambda: card.counters("blue")["host_stored_bytes"] > before + 1e5,
                     log)
        blue.guest.qemu.process.send_signal(signal.SIGSTOP)
        try:
            bystander.goes_on()
            assert bystander.device in card.own.run("spindrift stat --by qp")
            before = card.counters("blue")["host_stored_bytes"]
        finally:
            blue.guest.qemu.process.send_signal(signal.SIGCONT)
    await_line(program, log, "round", log().count("round\n") + 1)


@LONG
def test_a_host_that_reboots_under_traffic_starts_afresh(card, neighbour):
    blue = card.blue
    program, log = blue.user.watch("spindrift run -- extension-tests rc-blocking")
    await_line(program, log, "flowing")
    assert queue_pairs_of(card, "blue") == 2
    blue.root.start("sh -c 'echo b >/proc/sysrq-trigger'")
    eventually(lambda: queue_pairs_of(card, "blue") == 0)
    neighbour.goes_on()
    blue.start()
    assert_passed(blue.user.verbs("verbs-tests 'a READ sees the WRITE before it*'"))
    neighbour.goes_on()


@LONG
def test_each_guest_has_its_own_tenant_and_no_other(card):
    blue, green = card.blue, card.green
    for machine, name, others in ((blue, "blue", green), (green, "green", blue)):
        described = machine.user.verbs("ibv_devinfo -v")
        assert re.findall(r"hca_id:\s+(\S+)", described) == [name]
        assert set(re.findall(r"GID\[.*ffff:([\d.]+)", described)) == {machine.address}
        assert "Cannot assign" in machine.user.verbs(f"rping -s -a {others.address}", 255)
    assert not re.search("green|unsafe", json.dumps(blue.root.stat()))
    for command in ("capture", "reload"):
        blue.root.run(f"spindrift {command}", status=1)

    # The same port of rdma_cm is free in each, and they are neighbours on a network.
    servers = [machine.user.start("spindrift run -- rping -s -V -C 10")
               for machine in (blue, green)]
    eventually(lambda: blue.user.has_cm_listener() and green.user.has_cm_listener())
    for client, server in ((card.peer, blue), (blue.user, green)):
        assert client.verbs(f"rping -c -v -V -C 10 -a {server.address}").count("ping data") == 10
    for server in servers:
        card.shell.finish(server)


@LONG
def test_a_guest_at_its_quota_leaves_the_other_alone(card_rig):
    card_rig.configure(blue="max_queue_pairs = 3")
    command = "ibv_srq_pingpong -g 0 -c -q 4 -r 40 -n 20"
    assert "Couldn't create QP[3]" in card_rig.blue.user.verbs(command, status=1)
    assert card_rig.converse(command, card_rig.green.user).count("20 iters in") == 2


@LONG
@pytest.mark.parametrize("function, reason", [(WITHOUT_ATS, "ATS"), (DISK, "not Spindrift")],
                         ids=["without ATS", "a disk"])
def test_the_agent_refuses_a_function_and_leaves_it_as_it_was(card, function, reason):
    root = card.green.root
    driver = f"readlink /sys/bus/pci/devices/{function}/driver"
    before = root.run(driver), root.run("ls /sys/block")
    refusal = root.run(f"env SPINDRIFT_RUN_DIR=/run/second spindrift agent --function {function} "
                       "--user user", status=1)
    assert reason in refusal and len(refusal.splitlines()) == 1, refusal
    assert (root.run(driver), root.run("ls /sys/block")) == before
