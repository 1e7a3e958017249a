"""A receiver that exits at once, and takes its engine along, does not fail its peer's send."""

import pytest
from harness import assert_passed, eventually
from hosts import neighbours


def await_the_last_message(shell):
    eventually((shell.directory / "warm").exists)
    return lambda: (shell.directory / "go").write_bytes(bytes(64))


def test_on_a_long_path_in_process(shell):
    shell.share_run_directory()
    lab = shell.hold("lab", "--in-process", "--delay", "20ms")
    receiver, sender = (shell.start("spindrift", "run", "--", "extension-tests", role)
                        for role in ("receiver", "sender"))
    await_the_last_message(shell)()
    shell.finish(receiver)
    assert_passed(shell.finish(sender).stdout)
    shell.finish(lab)


@pytest.mark.parametrize("engine", ["", "--in-process"])
def test_when_the_ack_is_lost_twice(machine, engine):
    near, far = neighbours(machine)
    sender = near.start("spindrift run --iface eth0 -- extension-tests sender")
    receiver = far.start(f"spindrift run {engine} --iface eth0 -- extension-tests receiver")
    send = await_the_last_message(machine.shell)
    # An ACK that goes by itself is a tombstone: BTH opcode 0xfc, behind the UDP header.
    near.nft("""table inet last { chain input { type filter hook input priority 0;
                udp dport 4791 @th,64,8 0xfc numgen inc mod 1000 < 2 counter drop; }; }""")
    send()
    machine.shell.finish(receiver)
    assert_passed(machine.shell.finish(sender).stdout)
    assert sum(near.nft_counts()) == 2
