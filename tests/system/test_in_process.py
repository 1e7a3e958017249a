"""`--in-process`: an engine inside each program."""

import json
import re
import signal
import sys

import pytest
from harness import HARSH, TIMEOUT, assert_passed, eventually, is_listening, total
from hosts import address, converse, neighbours, rping

IN_PROCESS = ["--in-process"]
FABRICS = pytest.mark.parametrize("fabric", [[], HARSH], ids=["perfect", "harsh"])
# It opens a device, and reports on its own process before and after.
OBSERVER = """
import ctypes, json, os, resource, signal
from pyverbs.device import Context

def observe():
    status = dict(line.split(":", 1) for line in open("/proc/thread-self/status"))
    environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    variables = []
    while environ[len(variables)]:
        variables.append(environ[len(variables)].decode())
    return [sorted(os.sched_getaffinity(0)), status["SigBlk"], status["SigIgn"],
            int(status["SigCgt"], 16) & 0x7fffffff, variables,
            resource.getrlimit(resource.RLIMIT_NOFILE)]

resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
before = observe()
context = Context(name="spindrift0")
threads = {task: sorted(os.sched_getaffinity(int(task))) for task in os.listdir("/proc/self/task")}
# A thread that did not block it would take the signal, and end the process.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
signal.sigwait([signal.SIGUSR1])
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
print(json.dumps([before, observe(), list(threads.values())]))
"""


@pytest.fixture
def lab(shell):
    shell.share_run_directory()
    held = shell.hold("lab", *IN_PROCESS)
    yield lambda command: shell.start("spindrift", "run", "--", *command.split())
    shell.finish(held)
    assert not (shell.directory / "run").exists()


@FABRICS
@pytest.mark.parametrize("waiting", [[], ["-e"]], ids=["polling", "events"])
def test_pingpong(shell, any_user, fabric, waiting):
    output, stats = shell.lab(IN_PROCESS + fabric, "pair", "ibv_rc_pingpong", "-g", "0", "-c",
                              "-s", "10000", "-n", "500", *waiting)
    assert "500 iters in" in output
    assert total(stats, "rx_send_requests") == 1000 and total(stats, "spray_sent") > 1000
    assert stats["clients_opened"] == {"direct": 2}
    assert (stats["fabric"]["lost"] > 0) == (total(stats, "rx_icrc_errors") > 0) == bool(fabric)


@pytest.mark.parametrize("program", ["write_bw", "read_bw", "send_bw", "atomic_bw", "write_lat"])
def test_perftest(shell, program):
    """The server of all but SEND makes no call, and ib_write_lat waits on memory."""
    output, stats = shell.lab(IN_PROCESS + HARSH, "pair", f"ib_{program}", "-F", "-n", "500")
    assert re.search(r"^ \d+\s+500\s", output, re.MULTILINE), output
    assert total(stats, f"rx_{program.partition('_')[0]}_requests") >= 500


def test_rdma_cm_programs_take_a_device_each(shell, lab):
    server = lab("rping -s -V -C 100 -S 30000")
    eventually(lambda: shell.stat()["cm"].get("listeners"))
    output = shell.finish(lab("rping -c -v -V -C 100 -S 30000 -a 127.0.0.1")).stdout
    assert output.count("ping data") == 100 and "mismatch" not in output
    shell.finish(server)
    assert all(device["counters"]["rx_bytes"] > 100 * 30000 for device in shell.stat()["devices"])


@pytest.mark.parametrize("launcher", ["lab", "run"])
def test_the_verbs_tests(shell, launcher):
    """A forked child is a client of its parent's engine."""
    assert_passed(shell.run("spindrift", launcher, *IN_PROCESS, "--", "verbs-tests",
                            "~[large]").stdout)


def test_a_second_claim_is_refused_and_names_the_holder(shell, lab):
    lab("ibv_rc_pingpong -d spindrift0 -g 0 -p 18611")
    eventually(lambda: is_listening(18611))
    [holder] = shell.stat()["clients"]
    refusal = f"spindrift0 is held by process {holder['pid']} (ibv_rc_pingpong)"
    assert refusal in shell.finish(lab("ibv_rc_pingpong -d spindrift0 -g 0"), status=1).stderr
    second = lab("rping -s -a 127.0.0.1")
    _, complaint = second.communicate(timeout=TIMEOUT)
    assert refusal in complaint and "Device or resource busy" in complaint
    shell.finish(lab("ibv_rc_pingpong -d spindrift1 -g 0 -p 18611 127.0.0.1"))


@pytest.mark.parametrize("victim", ["spindrift0", "spindrift1"])
def test_the_link_survives_a_kill(shell, lab, victim):
    endless = "ib_write_bw -F -b -p 18612 -n 100000000 -N -d"
    ends = {"spindrift0": lab(f"{endless} spindrift0")}
    eventually(lambda: is_listening(18612))
    ends["spindrift1"] = lab(f"{endless} spindrift1 127.0.0.1")
    eventually(lambda: total(shell.stat(), "rx_write_requests") > 1000)
    [pid] = [client["pid"] for client in shell.stat()["clients"] if client["device"] == victim]
    shell.run("kill", "-KILL", pid)
    shell.finish(ends.pop(victim), status=-signal.SIGKILL)
    [survivor] = ends.values()
    assert "Failed status 12" in "".join(survivor.communicate(timeout=TIMEOUT))
    successors = lab("env SPINDRIFT_LAB_IP1=127.0.0.2 pair ibv_rc_pingpong -g 0 -c -s 10000")
    assert "1000 iters" in shell.finish(successors).stdout


def test_the_application_is_undisturbed(shell):
    done = shell.run("spindrift", "run", *IN_PROCESS, "--", sys.executable, "-c", OBSERVER)
    before, after, affinities = json.loads(done.stdout)
    assert before == after
    assert len(affinities) > 1 and all(affinity == before[0] for affinity in affinities)
    assert list(shell.directory.iterdir()) == []


def test_a_command_that_uses_no_device_is_reported(shell):
    assert "it opened none" in shell.run("spindrift", "lab", *IN_PROCESS, "--", "true").stderr
    assert shell.run("spindrift", "lab", *IN_PROCESS, "--", "ibv_devinfo").stderr == ""


@pytest.mark.parametrize("line, settings", [
    (2, 'cores = 2\n[[device]]\ninterface = "eth0"'),
    (4, '[[device]]\ninterface = "eth0"\ndriver = "af_xdp"'),
    (3, '[[device]]\ndpdk = "net_null0"')])
def test_configurations_that_it_cannot_serve(shell, line, settings):
    (shell.directory / "my.toml").write_text(f"version = 1\n{settings}")
    done = shell.run("spindrift", "run", *IN_PROCESS, "--config=my.toml", "--", "true", status=2)
    assert re.fullmatch(rf"spindrift: my.toml:{line}: .*expected .*--in-process\n", done.stderr)


def test_a_capture_that_it_cannot_write(shell):
    lab = ["spindrift", "lab", *IN_PROCESS, "--pcap"]
    assert "regular file" in shell.run(*lab, "/dev/full", "--", "true", status=2).stderr
    done = shell.run(*lab, "lab.pcap", "--", "bash", "-c",
                     "trap '' XFSZ; ulimit -f 1024; pair ib_write_bw -F -n 100", status=1)
    assert "--pcap: File too large" in done.stderr


def test_on_a_real_interface(machine):
    server, client = neighbours(machine)
    ends = address(4, 1, 1), address(4, 1, 2)
    (machine.shell.directory / "my.toml").write_text(
        'version = 1\n[[device]]\ninterface = "eth0"\ndriver = "af_packet"')
    server.cut_up_runs()
    for host in (server, client):
        host.launcher = "spindrift run --in-process --config my.toml --"
    for program in ("ibv_rc_pingpong -c -g 0", "ibv_rc_pingpong -c -g 0 -e", "ib_read_bw -F -n 50"):
        output = converse(server, program, client, f"{program} {ends[0]}", server.is_listening)
        assert "invalid data" not in output and "did not use" not in output

    with server.daemon() as daemon:
        refusal = server.verbs("ibv_devinfo", status=1)
        assert f"eth0 is held by process {daemon.pid} (spindrift)" in refusal
        server.launcher = "spindrift run --"
        rping(server, client, address(6, 1, 1))
        assert server.counter("spray_sent") > 0
