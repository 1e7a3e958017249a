"""What the lab puts on the wire, as tshark reads it."""

import pytest
from harness import total


def read(shell, *fields):
    columns = [word for field in fields for word in ("-e", field)]
    output = shell.run("tshark", "-n", "-r", "lab.pcap", "-o", "ip.check_checksum:TRUE",
                       "-T", "fields", *columns).stdout
    return [line.split("\t") for line in output.splitlines()]


@pytest.mark.parametrize("placement", [[], ["--in-process"]], ids=["daemon", "in-process"])
def test_plain_traffic_is_standard_roce(shell, placement):
    script = "for op in send write read atomic; do pair ib_${op}_bw -F -n 5 || exit; done"
    _, stats = shell.lab([*placement, "--transport", "plain", "--pcap", "lab.pcap"],
                         "sh", "-c", script)
    frames = read(shell, "frame.protocols", "udp.dstport", "ip.checksum.status", "_ws.malformed",
                  "infiniband.bth.opcode", "infiniband.reth.dmalen", "infiniband.bth.destqp",
                  "udp.srcport")
    assert len(frames) == total(stats, "tx_packets")
    assert all(frame[0].startswith("eth:ethertype:ip:udp:infiniband") for frame in frames)
    assert {tuple(frame[1:4]) for frame in frames} == {("4791", "1", "")}
    # SEND, WRITE and READ Response as First, Middle and Last; READ; ACKs; Fetch Add.
    assert {int(frame[4]) for frame in frames} == {0, 1, 2, 6, 7, 8, 12, 13, 14, 15, 17, 18, 20}
    assert {frame[5] for frame in frames if frame[4] in ("6", "12")} == {"65536"}
    assert len({tuple(frame[6:]) for frame in frames}) == len({frame[6] for frame in frames})


def test_one_sprayed_queue_pair_uses_many_source_ports(shell):
    shell.lab(["--pcap", "lab.pcap"], "pair", "ib_write_bw", "-F", "-n", "20")
    frames = read(shell, "infiniband.bth.opcode", "infiniband.bth.destqp", "udp.srcport")
    writes = [frame for frame in frames if int(frame[0]) - 0xC0 in (6, 7, 8)]
    assert len({frame[1] for frame in writes}) == 1
    assert len({frame[2] for frame in writes}) >= 16
