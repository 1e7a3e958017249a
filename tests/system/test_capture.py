"""What `lab --pcap` and `capture` record, as tshark reads it."""

import os
import re
import struct

import pytest
from harness import AS_NOBODY, ROOT, new_key, shared_file, total
from hosts import address, exchange, routed


def read(shell, *fields, options=()):
    columns = [word for field in fields for word in ("-e", field)]
    # Debian 13's tshark runs no script for root.
    output = shell.run("sh", "-c", '"$@" <lab.pcap', "sh", *AS_NOBODY * (os.geteuid() == 0),
                       "tshark", "-n", "-r", "-", "-o", "ip.check_checksum:TRUE", *options,
                       "-T", "fields", *columns).stdout
    return [line.split("\t") for line in output.splitlines()]


@pytest.fixture
def dissect(shell, installed):
    """Gives each frame's fields by name. Those without a dot are the dissector's own."""
    def frames(*names):
        fields = [name if "." in name else f"spindrift.{name}" for name in names]
        script = shared_file(installed, "spindrift/spindrift.lua")
        rows = read(shell, *fields, "_ws.lua.error", "_ws.malformed",
                    options=["-X", f"lua_script:{script}"])
        assert not any(any(row[-2:]) for row in rows)
        return [dict(zip(names, row)) for row in rows]
    return frames


def start_capture(shell, *options):
    capture = shell.start("spindrift", "capture", *options)
    assert "capturing on" in capture.stderr.readline()
    return capture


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


def test_the_dissector_reads_what_a_key_leaves_in_clear(shell, dissect):
    key = new_key(shell)
    shell.lab(["--key", key, "--pcap", "lab.pcap"], "pair", "ib_write_bw", "-F", "-n", "5")
    frames = dissect("handshake_kind", "key", "responder", "initiator", "key_epoch", "number")
    shakes = [frame for frame in frames if frame["handshake_kind"]]
    assert {frame["handshake_kind"] for frame in shakes} == {"1", "2", "3", "4"}
    assert {frame["key"] for frame in shakes} == {"0x" + key.read_text()[-9:-1]}
    sealed = [(frame["key_epoch"], int(frame["number"])) for frame in frames if frame not in shakes]
    assert len(set(sealed)) == len(sealed) > 80
    assert {epoch for epoch, _ in sealed} <= {frame[end] for frame in shakes
                                              for end in ("initiator", "responder")}


def test_one_sprayed_queue_pair_uses_many_source_ports(shell):
    shell.lab(["--pcap", "lab.pcap"], "pair", "ib_write_bw", "-F", "-n", "20")
    frames = read(shell, "infiniband.bth.opcode", "infiniband.bth.destqp", "udp.srcport")
    writes = [frame for frame in frames if int(frame[0]) - 0xC0 in (6, 7, 8)]
    assert len({frame[1] for frame in writes}) == 1
    assert len({frame[2] for frame in writes}) >= 16


def test_a_capture_of_a_lossy_transfer_agrees_with_the_counters(machine, dissect):
    server, client, router = routed(machine)
    router.filter("udp dport 4791 numgen random mod 50 == 0 drop")
    ends = address(4, 1, 1), address(4, 2, 2)
    with server.daemon(), client.daemon("--iface eth0 --cores 2"):
        capture = client.start("spindrift capture --output lab.pcap")
        assert "capturing on spindrift0" in capture.stderr.readline()
        exchange(server, client, "ib_write_bw -n 25 -q 2", ends)
        # A last probe or acknowledgement may still be on its way.
        before = client.stat()["devices"][0]["counters"]
        capture.terminate()
        assert " 0 missed" in machine.shell.finish(capture).stderr
        after = client.stat()["devices"][0]["counters"]

    frames = dissect("ip.src", "frame.len", "opcode", "epoch", "sequence", "resend", "cumulative",
                     "sack_first", "sack_last", "infiniband.bth.opcode", "_ws.col.Info",
                     "frame.time_epoch")
    sent = [frame for frame in frames if frame["ip.src"] == ends[1]]
    received = [frame for frame in frames if frame["ip.src"] == ends[0]]
    data = [frame for frame in sent if frame["sequence"]]
    resent = [frame for frame in data if frame["resend"] in ("1", "True")]
    for counter, seen in {
            "tx_packets": len(sent), "rx_packets": len(received),
            "tx_bytes": sum(int(frame["frame.len"]) for frame in sent),
            "rx_bytes": sum(int(frame["frame.len"]) for frame in received),
            "spray_sent": len({(frame["epoch"], frame["sequence"]) for frame in data}),
            "spray_resent": len(resent),
            "spray_sacks_sent": sum(frame["opcode"] == "0xfe" for frame in sent),
            "spray_greetings_sent": sum(frame["infiniband.bth.opcode"] == "100" for frame in sent),
    }.items():
        assert 0 < before[counter] <= seen <= after[counter], counter

    # SACKs cover only what has been sent.
    covered, on_wire = set(), set()
    for frame in sorted(frames, key=lambda frame: frame["frame.time_epoch"]):
        if frame["ip.src"] == ends[1] and frame["sequence"]:
            on_wire.add((frame["epoch"], int(frame["sequence"])))
        elif frame["ip.src"] == ends[0] and frame["sack_first"]:
            for first, last in zip(frame["sack_first"].split(","), frame["sack_last"].split(",")):
                assert int(frame["cumulative"]) <= int(first)
                assert f"SACK={first}-{last}" in frame["_ws.col.Info"]
                covered |= {(frame["epoch"], number) for number in range(int(first), int(last) + 1)}
            assert covered <= on_wire
    assert len(covered) > 100


def test_the_dissector_reads_the_examples_in_the_specification(shell, dissect):
    text = (ROOT / "doc/protocol.md").read_text()
    examples = re.findall(r"(?:^    (?:[0-9a-f]{2} )+.*\n)+", text, re.MULTILINE)
    dump = "".join("0000 " + " ".join(re.findall(r"(?m)^    ((?:[0-9a-f]{2} )+)", example))
                   + "00 00 00 00\n" for example in examples[:2])
    (shell.directory / "dump").write_text(re.sub(" +", " ", dump))
    shell.run("text2pcap", "-u", "49152,4791", "dump", "lab.pcap")
    send, sack = dissect("_ws.col.Info", "source", "order", "marked", "probe", "delay")
    assert send["_ws.col.Info"] == "RC SEND Only Seq=260 [resend] Ack=32"
    assert (send["source"], send["order"]) == ("0xabcdef", "2")
    assert sack["_ws.col.Info"] == "SACK Ack=256 SACK=257-258 SACK=260-260"
    assert (sack["marked"], sack["probe"], sack["delay"]) == ("258", "9", "640")


def test_the_dissector_reads_records_and_runs(shell, dissect):
    def packet(opcode, sequence, body, flags=0):
        return (struct.pack(">BxHII", opcode, 0xFFFF, 0x123456, 7)
                + struct.pack(">HxxIIIIIIHH", 3, 0xA1B2C3D4, 900 + sequence, sequence, 0xFFFFFFF0,
                              flags << 24 | 0x10002, 0xABCDEF, 77, 0xFFFF) + body + b"icrc")

    def first(payload, extended=0, place=0):
        return struct.pack(">HH", len(payload), place) + bytes(extended) + payload

    def further(opcode, psn, payload, extended):
        return (struct.pack(">HBxI", len(payload), opcode, psn) + bytes(extended) + payload
                + bytes(-len(payload) % 4))

    rc_ack = struct.pack(">III", 0x11000021, 0x22, 41)
    datagrams = [
        packet(0xCA, 1, rc_ack + first(b"abcd", 16) + further(0xC5, 8, b"e", 4)
               + further(0xD4, 9, b"", 28) + further(0xC4, 10, b"fg", 0) + bytes(12), flags=4),
        packet(0xEA, 2, first(b"abcd", 20) + further(0xE4, 8, b"e", 4)),
        packet(0xC6, 3, first(b"a" * 8, 16)) + packet(0xC7, 4, first(b"b" * 24, place=0x8008))
        + packet(0xC8, 5, first(b"c" * 4, place=0x8020)),
        packet(0xFE, 6, struct.pack(">HHIQ", 0, 1, 64, 0x16)),
        packet(0xC4, 7, struct.pack(">HH", 5, 0) + b"abcd")]
    (shell.directory / "dump").write_text("".join(f"0000 {each.hex(' ')}\n" for each in datagrams))
    shell.run("text2pcap", "-u", "49152,4791", "dump", "lab.pcap")
    packed, xrc, run, sack, short = dissect(
        "_ws.col.Info", "record_psn", "payload", "offset", "transmission", "order", "echo", "delay",
        "ack_destination", "ack_source")
    assert packed["_ws.col.Info"] == "RC WRITE Only Seq=1 Ack=4294967280 RC-ACK=41 Records=4"
    assert (packed["record_psn"], packed["payload"]) == ("7,8,9,10", "61626364,65,6667")
    assert (packed["ack_destination"], packed["ack_source"]) == ("0x000021", "0x000022")
    assert (packed["order"], packed["echo"]) == (str(0x10002), "77")
    assert packed["delay"] == str(64 * 4095 << 15)
    assert xrc["payload"] == "61626364,65"
    assert run["_ws.col.Info"].endswith("[run of 3]")
    assert (run["transmission"], run["offset"]) == ("903,904,905", "0,8,32")
    assert sack["_ws.col.Info"] == "SACK Ack=4294967280 SACK=49-50 SACK=52-52"
    assert short["_ws.col.Info"].endswith("[malformed]")


def test_cut_frames_of_srd_and_telemetry_are_dissected(shell, dissect):
    shell.share_run_directory()
    lab = shell.hold("lab", "--efa", "--rate", "1G", "--cc", "hpcc")
    capture = start_capture(shell, "--device=spindrift1", "--snap=200", "--output=lab.pcap")
    assert "already" in shell.run("spindrift", "capture", "--device=spindrift1",
                                  "--output=lab.pcap", status=1).stderr
    shell.run("spindrift", "run", "--efa", "--", "env", "SPINDRIFT_LAB_IP1=1",
              "pair", "ib_send_bw", "-F", "-c", "SRD", "-s", "4096", "-n", "200")
    shell.finish(lab)
    assert "the engine has gone" in shell.finish(capture, status=1).stderr
    frames = dissect("frame.len", "frame.cap_len", "srd_kind", "telemetry", "opcode")
    sends = [frame for frame in frames if frame["srd_kind"] == "0"]
    assert len(sends) >= 200 and {frame["frame.cap_len"] for frame in sends} == {"200"}
    assert all(int(frame["frame.len"]) > 4096 for frame in sends)
    assert {frame["opcode"] for frame in frames if frame["telemetry"]} == {"0xfd"}


def test_a_pipe_that_is_not_read_costs_only_the_capture(shell):
    shell.share_run_directory()
    lab = shell.hold("lab")
    with (shell.directory / "lab.pcap").open("w") as file:
        shell.run("mkfifo", "pipe")
        reader = shell.start("sh", "-c", "exec 3<pipe; read _; cat <&3", stdout=file)
    capture = start_capture(shell, "--output", "pipe")
    shell.run("spindrift", "run", "--", "env", "SPINDRIFT_LAB_IP1=1",
              "pair", "ib_write_bw", "-F", "-s", "4096", "-n", "10000")
    counters = shell.stat()["devices"][0]["counters"]
    capture.terminate()
    shell.finish(reader)
    kept, missed = map(int, re.findall(r"\d+", shell.finish(capture).stderr))
    assert missed > 0 and kept + missed >= counters["tx_packets"] + counters["rx_packets"]
    assert f"Number of packets:   {kept}\n" in shell.run("capinfos", "-cM", "lab.pcap").stdout
    shell.finish(lab)


def test_a_count_ends_it_and_a_stranger_may_not_capture(shell, root):
    shell.share_run_directory().mkdir()
    lab = shell.hold("lab")
    (shell.directory / "kept").write_text("earlier")
    (shell.directory / "kept").chmod(0o666)
    assert "only root" in shell.run(*AS_NOBODY, "spindrift", "capture", "--output", "kept",
                                    status=1).stderr
    assert (shell.directory / "kept").read_text() == "earlier"
    piped = shell.start("sh", "-c", "spindrift capture --count 7 | tshark -n -r - 2>/dev/null")
    assert "capturing on" in piped.stderr.readline()
    shell.run("spindrift", "run", "--", "pair", "ibv_rc_pingpong", "-g", "0", "-n", "10")
    assert len(shell.finish(piped).stdout.splitlines()) == 7
    shell.finish(lab)
