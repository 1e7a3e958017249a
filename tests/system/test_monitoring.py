"""What `stat`, sysfs, DPDK's telemetry, Prometheus and the log say, and that they agree."""

import json
import re
import shlex
import socket
from collections import Counter
from pathlib import Path

import pytest
from harness import TIMEOUT, eventually, total
from hosts import address, exchange, neighbours, routed

ENDS = address(4, 1, 1), address(4, 2, 2)
PORT = "spindrift-sysfs/class/infiniband/spindrift0/ports/1"
FETCH = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode(), end='')"
# Holds a queue pair under a name of its own, and fails it when a line comes.
HOLDER = """
import os, sys, pyverbs.device, pyverbs.pd, pyverbs.cq, pyverbs.qp, pyverbs.enums as e
with open("/proc/self/comm", "wb") as name:
    name.write(bytes.fromhex(sys.argv[1]))
context = pyverbs.device.Context(name="spindrift0")
domain, queue = pyverbs.pd.PD(context), pyverbs.cq.CQ(context, 1)
pairs = [pyverbs.qp.QP(domain, pyverbs.qp.QPInitAttr(qp_type=e.IBV_QPT_RC, scq=queue, rcq=queue))
         for _ in range(int(sys.argv[2]))]
print(os.getpid(), pairs[0].qp_num, flush=True)
input()
for pair in pairs:
    pair.modify(pyverbs.qp.QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
print("failed", flush=True)
sys.stdin.read()
"""


def fetch(host, url):
    return host.run(shlex.join(["/usr/bin/python3", "-c", FETCH, url]))


def rows(run, view):
    return json.loads(run(f"spindrift stat --by {view} --json"))["rows"]


def in_shell(shell):
    return lambda command: shell.run(*command.split()).stdout


def ask_telemetry(run_directory, command):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as telemetry:
        telemetry.settimeout(TIMEOUT)
        telemetry.connect(f"{run_directory}/spindrift-sysfs/dpdk/rte/dpdk_telemetry.v2")
        telemetry.recv(1024)
        telemetry.send(command.encode())
        return json.loads(telemetry.recv(65536))[command.partition(",")[0]]


def promtool_accepts(shell, metrics):
    checker = shell.start("promtool", "check", "metrics")
    checker.stdin.write(metrics)
    return not shell.finish(checker).stderr


def hold_queue_pairs(host, name, count):
    holder = host.start(shlex.join(["spindrift", "run", "--", "/usr/bin/python3", "-c", HOLDER,
                                    name.hex(), str(count)]))
    return holder, *map(int, holder.stdout.readline().split())


def fail_them(holder):
    print(file=holder.stdin, flush=True)
    assert holder.stdout.readline() == "failed\n"


def test_every_outlet_has_the_same_counters_after_a_lossy_transfer(machine):
    server, client, router = routed(machine)
    router.filter("udp dport 4791 numgen random mod 50 == 0 drop")
    with server.daemon(), client.daemon("--iface eth0 --metrics 9479") as daemon:
        exchange(server, client, "ib_write_bw -n 100", ENDS)
        client.start("prometheus-node-exporter --web.listen-address=127.0.0.1:9100 "
                     "--path.sysfs=/run/spindrift/spindrift-sysfs "
                     "--collector.disable-defaults --collector.infiniband")
        listeners = eventually(lambda: ":9100" in (now := client.run("ss -Htln")) and now)
        assert re.findall(r"(\S+):9479", listeners) == ["127.0.0.1"]
        directory = Path(f"/proc/{daemon.pid}/root/run/spindrift")

        def agreed():
            counters = client.stat()["devices"][0]["counters"]
            metrics = re.findall(r'(?m)^spindrift_(\w+)_total\{device="spindrift0"\} (\d+)$',
                                 fetch(client, "http://127.0.0.1:9479/metrics"))
            files = {name: int((directory / PORT / "hw_counters" / name).read_text())
                     for name in counters}
            return (counters == files == {name: int(value) for name, value in metrics}
                    == ask_telemetry(directory, "/spindrift/counters,spindrift0")) and counters

        counters = eventually(agreed)
        assert counters["spray_resent"] > 50 and counters["tx_bytes"] > 100 * 65536
        assert ask_telemetry(directory, "/spindrift/devices") == ["spindrift0"]
        assert ask_telemetry(directory, "/spindrift/counters,none") is None
        assert promtool_accepts(machine.shell, fetch(client, "http://127.0.0.1:9479/metrics"))

        node = fetch(client, "http://127.0.0.1:9100/metrics")
        assert 'node_scrape_collector_success{collector="infiniband"} 1' in node
        exported = dict(re.findall(r'node_infiniband_(\w+)\{device="spindrift0".*\} (\S+)', node))
        assert float(exported["port_data_transmitted_bytes_total"]) == counters["tx_bytes"] // 4 * 4
        assert float(exported["port_packets_received_total"]) == counters["rx_packets"]
        assert exported["state_id"] == "4"

        [peer], paths = rows(client.run, "peer"), rows(client.run, "path")
        assert peer["peer"] == ENDS[0] and len(paths) > 32
        assert (sum(path["sent"] for path in paths) == peer["sent"]
                == counters["spray_sent"] + counters["spray_resent"])
        assert sum(path["lost"] for path in paths) == peer["lost"] >= counters["spray_resent"]


@pytest.mark.parametrize("placement", [[], ["--in-process"]], ids=["daemon", "in-process"])
def test_queue_pairs_are_listed_with_their_holders_and_traffic(shell, placement):
    shell.share_run_directory()
    lab = shell.start("spindrift", "lab", *placement, "--", "pair", "ib_write_bw", "-F", "-q", "2",
                      "--run_infinitely")
    eventually(lambda: shell.start("spindrift", "stat").wait(TIMEOUT) == 0)

    eventually(lambda: sum(row["completed_bytes"] > 0 for row in rows(in_shell(shell), "qp")) == 2)
    # Engines in process answer one after the other, so that listing may show a server still idle.
    pairs = rows(in_shell(shell), "qp")
    by_number = {row["number"]: row for row in pairs}
    assert len(by_number) == 4 and len({row["pid"] for row in pairs}) == 2
    for row in pairs:
        assert by_number[row["peer_number"]]["peer_number"] == row["number"]
        assert (row["command"], row["type"], row["failure"]) == ("ib_write_bw", "RC", None)
        assert row["tx_packets"] * 4096 >= row["completed_bytes"] and row["rx_packets"] > 0
    table = shell.run("spindrift", "stat", "--by", "qp", "--device", "spindrift1").stdout
    assert ({int(line.split()[1], 16) for line in table.splitlines()[1:]}
            == {row["number"] for row in pairs if row["device"] == "spindrift1"})
    assert "expected spindrift0 or spindrift1" in shell.run(
        "spindrift", "stat", "--device", "mlx5_0", status=2).stderr
    if placement:
        assert "--in-process" in shell.run("spindrift", "capture", status=1).stderr
    lab.terminate()


@pytest.mark.parametrize("options, signs", [
    (["--pfc", "--cc", "none"], ["rx_pause_frames"]),
    (["--cc", "dctcp", "--loss", "1%"], ["spray_ecn_marked", "spray_resent"]),
    (["--transport", "plain", "--loss", "0.1%"],
     ["np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled", "packet_seq_err",
      "rc_resent"]),
], ids=["pauses", "sprayed", "plain"])
def test_samples_add_up_to_the_counters(shell, options, signs):
    shell.share_run_directory()
    lab = shell.hold("lab", "--rate", "2G", "--slow-link", "host0-leaf0@0=200M", *options)
    with (shell.directory / "samples").open("w") as file:
        sampler = shell.start("spindrift", "stat", "--interval", "1ms", "--json", stdout=file)
    eventually((shell.directory / "samples").read_text)
    table = shell.start("spindrift", "stat", "--interval", "10ms")
    assert table.stdout.readline().split()[4:] == "ECN CNP-TX CNP-RX NAK RESENT PAUSE".split()
    shell.run("spindrift", "run", "--", "env", "SPINDRIFT_LAB_IP1=1",
              "pair", "ib_write_bw", "-F", "-n", "300")

    def samples():
        return [json.loads(line) for line in
                (shell.directory / "samples").read_text().rpartition("\n")[0].splitlines()[1:]]

    def sums():
        return sum((Counter(sample["counters"]) for sample in samples()), Counter())

    eventually(lambda: sums() == sum((Counter(device["counters"])
                                      for device in shell.stat()["devices"]), Counter()))
    assert all(sums()[sign] > 0 for sign in signs), sums()
    assert len({sample["time_ns"] // 1_000_000 for sample in samples()}) > 20
    table.terminate()
    resent = sum(int(line.split()[8]) for line in shell.finish(table).stdout.splitlines())
    stats = shell.stat()
    assert resent == total(stats, "rc_resent") + total(stats, "spray_resent")
    shell.finish(lab)
    assert "the engine has gone" in shell.finish(sampler, status=1).stderr


def test_a_hostile_name_stays_text_in_every_output(machine):
    host, _ = neighbours(machine)
    interface, command = 'e"\x1b[7m\\{', b'a"\n\x1b[2J\xff\xc2\x9b\''
    host.script(f"ip link set eth0 down; ip link set eth0 name {shlex.quote(interface)} up")
    with host.daemon(f"--iface {shlex.quote(interface)} --metrics 9479") as daemon:
        holder, pid, number = hold_queue_pairs(host, command, 1)
        fail_them(holder)
        metrics = fetch(host, "http://127.0.0.1:9479/metrics")
        outputs = [host.run(f"spindrift stat {view} {form}") for form in ("", "--json")
                   for view in ("", "--by device", "--by qp")]
        outputs += [host.run("spindrift doctor"), daemon.log(), metrics]
        for output in outputs:
            assert re.fullmatch(r"[ -~\n\ufffd]+", output), output
        assert rows(host.run, "device")[0]["interface"] == interface
        [row] = rows(host.run, "qp")
        assert row["command"] == command.decode(errors="replace")
        assert (row["state"], row["failure"]) == ("ERR", "the application asked for it")
        shown = r'a"\x0a\x1b[2J\xff\xc2\x9b' + "'"
        assert (f"spindrift0: queue pair {number:#x} (RC) of process {pid} ({shown}) is in ERR: "
                "the application asked for it\n") in daemon.log()
        assert r'interface="e\"\\x1b[7m\\{"' in metrics and promtool_accepts(machine.shell, metrics)


def test_each_end_of_a_failed_connection_gets_a_line_with_its_reason(shell):
    log = shell.run("spindrift", "lab", "--", "verbs-tests", "[errors]").stderr
    lines = re.findall(r"queue pair (0x\w+) \(RC to (0x\w+) at 127\.0\.0\.\d\) of process \d+ "
                       r"\(verbs-tests\) is in ERR: ([^;\n]*)", log)
    reasons = {own: (peer, why) for own, peer, why in lines}
    refused = [peer for peer, why in reasons.values() if "REM_ACCESS_ERR" in why]
    assert {reasons[peer][1] for peer in refused} == {"the peer used a bad key or range"}
    for reason in ("(RETRY_EXC_ERR)", "(RNR_RETRY_EXC_ERR)", "(LOC_PROT_ERR)", "than its receive"):
        assert reason in log
    assert "asked" not in log


def test_a_storm_of_failures_is_rationed(machine):
    host, _ = neighbours(machine)
    with host.daemon() as daemon:
        fail_them(hold_queue_pairs(host, b"many", 5000)[0])
        assert 1000 <= daemon.log().count("is in ERR") < 5000

        def one_more():
            fail_them(hold_queue_pairs(host, b"one", 1)[0])
            return re.search(r"\(one\).*\(\d+ earlier lines left out\)", daemon.log())

        eventually(one_more)


def test_the_endpoint_outlasts_bad_visitors(machine):
    host, _ = neighbours(machine)
    visits = """
import socket
def visit(request):
    stream = socket.create_connection(("::1", 9479))
    stream.sendall(request)
    return stream
silent = [visit(b"GET /met") for _ in range(100)]
visit(bytes(20000)).close()
for request in (b"POST /metrics HTTP/1.1", b"GET / HTTP/1.1", b"GET /metrics?x=1 HTTP/1.0"):
    print(visit(request + b"\\r\\n\\r\\n").makefile().readline().split()[1])
"""
    with host.configured('metrics = "[::1]:9479"\n[[device]]\ninterface = "eth0"'):
        assert host.run(shlex.join(["/usr/bin/python3", "-c", visits])).split() == [
            "405", "404", "200"]
