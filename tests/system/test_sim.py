"""`spindrift sim` as a command: its files, its outputs and its complaints."""

import json
import os
import pty
import re
import xml.etree.ElementTree

import pytest

FABRIC = 'version = 1\n[fabric]\nhosts = 4\n'
START = FABRIC + '[[traffic]]\npattern = "permutation"\nsize = "64K"\n'
POISSON = FABRIC + '[[traffic]]\npattern = "poisson"\nload = "30%"\nstop = "100us"\n'
LARGE = START.replace("hosts = 4", 'topology = "fat-tree"\nhosts = 8192')
SWEEP = "[sweep]\nseed = [1, 2, 3, 4]\n"
OUT_OF_MEMORY = "spindrift: sim: out of memory, at the limit of {}; expected [^\n]*\n"


def sim(shell, text, *options, status=0):
    (shell.directory / "my.toml").write_text(text)
    return shell.run("spindrift", "sim", "my.toml", *options, status=status)


def runs_of(shell, text, *options):
    return json.loads(sim(shell, text, "--json", *options).stdout)["runs"]


def test_a_seed_gives_the_same_bytes_on_any_number_of_threads(shell):
    text = START + '[sweep]\nfabric.loss = ["1%", "5%"]\n"hosts.cc" = ["swift", "hpcc"]\n'
    first = sim(shell, text, "--json", "--seed", 7).stdout
    assert [run["name"] for run in json.loads(first)["runs"]] == [
        "loss 1%, cc swift", "loss 1%, cc hpcc", "loss 5%, cc swift", "loss 5%, cc hpcc"]
    shell.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    assert sim(shell, text, "--json", "--seed", 7).stdout == first
    assert sim(shell, text, "--json", "--seed", 8).stdout.replace('"seed":8', '"seed":7') != first


def test_one_flow_takes_its_time_on_the_line_and_a_round_trip(shell):
    [run] = runs_of(shell, FABRIC + '[[traffic]]\nfrom = 1\nto = 0\nsize = 409600\n')
    assert run["wire_minimum_ns"] == 100 * 4214 * 8 // 100
    assert run["base_round_trip_ns"] == pytest.approx(4000 + 2 * (4214 + 110) * 0.08, abs=2)
    assert run["last_completion_ns"] == pytest.approx(
        run["wire_minimum_ns"] + run["base_round_trip_ns"] - 336, abs=30)


def test_payloads_need_no_memory(shell):
    """128 GiB are on their way, in an address space of less than 4."""
    shell.prefix = ["prlimit", f"--as={4 << 30}"]
    [run] = runs_of(shell, START, "--set", "fabric.hosts=64", "--set", "traffic.size=2G",
                    "--set", "duration=100us")
    assert run["unfinished"] == 64 and run["gbps"] > 64 * 80


@pytest.mark.parametrize("text", [LARGE, LARGE + SWEEP], ids=["alone", "parallel"])
@pytest.mark.parametrize("limit", ["--as=500000000", "--data=100000000"])
def test_a_failed_allocation_gets_one_line(shell, text, limit):
    shell.prefix = ["prlimit", limit]
    done = sim(shell, text, status=1)
    assert re.fullmatch(OUT_OF_MEMORY.format("this process"), done.stderr) and done.stdout == ""


@pytest.mark.parametrize("whose, files, use, roomy, full", [
    ("this machine", {}, "meminfo", "MemAvailable: 900000 kB", "MemAvailable: 9000 kB"),
    ("its control group", {"cgroup": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": 10**9},
     "a/memory.stat", "anon 1000\nfile 999000000", "anon 500000000\nshmem 490000000"),
    ("its control group", {"cgroup": "4:memory:/unseen", "memory/memory.limit_in_bytes": 10**9},
     "memory/memory.stat", "total_cache 999000000\ntotal_rss 1000", "total_rss 990000000"),
], ids=["machine", "cgroup2", "cgroup1"])
def test_it_stops_before_the_kernel_would_kill_it(machine, whose, files, use, roomy, full):
    """The kernel's figures are files of the test's own, so no memory really runs out."""
    shell = machine.shell
    figures = shell.directory / "figures"
    for name, text in ({"cgroup": "", "meminfo": ""} | files | {use: roomy}).items():
        (figures / name).parent.mkdir(parents=True, exist_ok=True)
        (figures / name).write_text(f"{text}\n")
    shell.prefix = ["unshare", "--mount", "sh", "-ec", """mount --bind figures /sys/fs/cgroup
        mount --bind figures/meminfo /proc/meminfo; mount --bind figures/cgroup /proc/$$/cgroup
        exec "$@\"""", "sh"]
    assert runs_of(shell, START)[0]["messages"] == 4
    ours, theirs = pty.openpty()
    endless = shell.start("spindrift", "sim", "my.toml", "--set", "traffic.messages=1000000",
                          "--set", "traffic.size=1M", stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert os.read(ours, 2) == b"\r["  # of the progress bar
        (figures / use).write_text(full)
        shell.finish(endless, status=1)
        last = terminal.read(1 << 16).decode().rpartition("\r\033[K")[2]
    assert re.fullmatch(OUT_OF_MEMORY.format(whose), last)


def test_runs_take_turns_when_no_thread_can_be_had(shell):
    expected = runs_of(shell, START + SWEEP)
    # A thread's stack is as large as that limit, and so does not fit.
    shell.prefix = ["prlimit", f"--stack={2 << 30}", f"--as={1 << 30}"]
    assert runs_of(shell, START + SWEEP) == expected


def test_dots_and_brackets_in_text_are_not_nesting(shell):
    text = ".[{" * 100
    for quote in ('"', "'", '"""', "'''"):
        scenario = f"description = {quote}{text}{quote} # {text}\n{START}"
        assert json.loads(sim(shell, scenario, "--json").stdout)["description"] == text
    points = [[1000 + step, step / 100] for step in range(101)]
    assert runs_of(shell, f"{POISSON}sizes = {points}")[0]["messages"] > 0


def test_a_partition_fails_its_messages_and_says_so(shell):
    text = START + '[[fault]]\nlink = "leaf0-host1"\n'
    assert runs_of(shell, text)[0]["failed"] == 2
    assert "2 FAILED" in sim(shell, text).stdout


def test_a_lone_message_has_a_slowdown_of_one_on_any_path(shell):
    runs = runs_of(shell, 'version = 1\n[fabric]\ntopology = "fat-tree"\nhosts = 16\n'
                   '[[traffic]]\nfrom = 0\n[sweep]\ntraffic.to = [1, 2, 15]\n'
                   'traffic.size = [64, "1M"]\nfabric.delay = ["1us", "100ms"]')
    assert [run["resent_share"] + run["failed"] for run in runs] == 12 * [0]
    assert [run["slowdown"]["max"] for run in runs] == pytest.approx(12 * [1], abs=0.01)


def test_flows_that_overload_a_link_share_queue_pairs(shell):
    [run] = runs_of(shell, POISSON + 'sizes = [[200, "100%"]]', "--set", "fabric.hosts=2",
                    "--set", "traffic.load=100%", "--set", "traffic.stop=1ms")
    assert run["messages"] > 100_000 and run["unfinished"] + run["failed"] == 0


def test_jitter_does_not_pass_one_senders_delay_to_another(shell):
    traffic = '[[traffic]]\nto = 0\nsize = 64\nmessages = 200\ninterval = "10us"\n'
    [run] = runs_of(shell, f'{FABRIC}jitter = "1ns"\n{traffic}from = 1\n{traffic}from = 2\n'
                    '[[fault]]\nlink = "host1-leaf0"\nadded_delay = "1ms"')
    delayed, healthy = (each["completion_ns"]["median"] for each in run["traffic"])
    assert delayed > 2_000_000 and healthy < 5000


@pytest.mark.parametrize("setting, notice", [("fabric.rate=1M", "had not ended"),
                                             ("warm_up=1s", "within the warm-up")])
def test_figures_that_mean_nothing_get_a_notice(shell, setting, notice):
    assert notice in sim(shell, START, "--set", "traffic.size=20M", "--set", setting).stderr


def test_missing_telemetry_is_one_notice(shell):
    done = sim(shell, START, "--cc", "ufab", "--set", "fabric.telemetry=false")
    assert re.fullmatch(r"spindrift: .*ufab gets no telemetry.*nscc.*\n", done.stderr)


def test_a_tenant_gains_nothing_by_having_more_peers(shell):
    traffic = '[[traffic]]\nsize = "64K"\nmessages = "unlimited"\n'
    [run] = runs_of(shell, 'version = 1\nduration = "10ms"\nwarm_up = "2ms"\n[hosts]\ncc = "ufab"\n'
                    '[fabric]\ntopology = "leaf-spine"\nhosts = 8\nhosts_per_leaf = 4\n'
                    'spines_per_pod = 1\nrate = "25G"\ndelay = "4us"\n'
                    f'{traffic}from = [0, 0, 0]\nto = "4-6"\n{traffic}from = 1\nto = 7\n')
    many, one = (each["gbps"] for each in run["traffic"])
    assert many == pytest.approx(one, rel=0.1)


@pytest.mark.parametrize("table", [
    "# bytes share\n1000 0\n3000 100\n", "\ufeff1000;0\r\n3000;1\r\n", "1000,0%\n\n3000,\t100%",
    '"1000","0"\r"3000","1"\r'])
def test_sizes_come_from_a_file_as_from_a_list(shell, table):
    (shell.directory / "sizes.txt").write_text(table)
    [listed] = runs_of(shell, POISSON + 'sizes = [[1000, "0%"], [3000, "100%"]]')
    assert runs_of(shell, POISSON + 'sizes_file = "sizes.txt"') == [listed]
    sizes = [message[2] for message in listed["traffic"][0]["log"]]
    assert 1000 <= min(sizes) < 1100 and 2900 < max(sizes) <= 3000


def test_the_report_is_one_page_with_four_plots_for_each_run(shell):
    text = START + 'name = "<script>&\\""\n[sweep]\nseed = [1, 2]\n'
    sim(shell, text, "--report", "report.html")
    page = (shell.directory / "report.html").read_text()
    assert not re.search(r"<script|src=|href=|url\(|\bnan\b|\binf\b", page)
    plots = [xml.etree.ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page)]
    assert [plot.get("aria-label").partition(":")[0] for plot in plots] == [
        "Completion times", *2 * ["Throughput", "Deepest queue", "Completion times", "Path use"]]
    assert all(plot.findall("polyline") or plot.findall("g[@class='heat']/path") for plot in plots)


def test_a_terminal_gets_a_progress_bar_and_a_pipe_none(shell):
    assert sim(shell, START).stderr == ""
    ours, theirs = pty.openpty()
    shell.finish(shell.start("spindrift", "sim", "my.toml", stderr=theirs))
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"  0%" in shown and b"#] 100%" in shown


@pytest.mark.parametrize("text, line, named, accepted", [
    ("", 1, "version", "version = 1"),
    ("version = 2\nnew = 1", 1, '"2"', "1"),
    ("version = 1", 1, "[fabric]", "hosts"),
    (FABRIC, 1, "no traffic", "[[traffic]]"),
    (FABRIC + "[traffic]", 4, "traffic", "double brackets"),
    (FABRIC + 'queue = "5"\nbuffer = "lots"', 5, "lots", "bytes"),
    (FABRIC + 'mark_from = "2 BDP"', 4, "backwards", "mark_to"),
    (FABRIC + "spines_per_pod = 2", 4, "star", "left out"),
    (FABRIC + 'topology = "torus"', 4, "torus", "fat-tree"),
    (START + "sise = 1", 7, "sise", "size"),
    (START + 'from = "2-4"', 7, "host 4", "0 to 3"),
    (START + "from = 2", 7, "itself", "another"),
    (START + 'messages = "unlimited"', 7, "never ends", "duration"),
    (START + 'messages = 1_000_000_000', 5, "too much", "messages"),
    (START + '[[fault]]\nlink = "leaf0-spine0"', 8, "no such link", "host3-leaf0"),
    (START + '[hosts]\ncc = { name = "swift", target = "20" }', 8, "target", "20us"),
    (START + '[hosts]\nplain_cc = "hpcc"', 8, "hpcc", "telemetry"),
    (START + '[hosts]\npath_policy = "pinned"', 8, "no ports", "source_ports"),
    (START + '[sweep]\nhosts.cc = "swift"', 8, "hosts.cc", "list"),
    (START + '[sweep]\nfabric.hosts = [4, 1]', 8, '"1"', "2 to"),
    (START + '[[variant]]\ntraffic.other.size = 1', 8, "other", "traffic.NAME.KEY"),
    (START + "[sweep" + ".a" * 100_000 + "]", 7, "too deeply", "32"),
    (START + "[sweep." + "a" * 1001 + "]", 7, "too long", "1000"),
    (START + "[[variant]]\n" * 1001, 1007, "variants", "1000"),
    (POISSON + 'sizes = [[9, "50%"], [5, "100%"]]', 8, "sizes", "rising"),
    (POISSON + 'sizes_file = "my.toml"', 8, "my.toml:1", "a size and a share"),
], ids=lambda value: str(value)[-24:])
def test_a_mistake_gets_its_line_and_costs_no_report(shell, text, line, named, accepted):
    report = shell.directory / "report.html"
    report.write_text("earlier")
    done = sim(shell, text, "--report", report, status=2)
    problem, _, expected = done.stderr.rpartition("; expected ")
    assert problem.startswith(f"spindrift: my.toml:{line}: ") and done.stderr.count("\n") == 1
    assert named in problem and accepted in expected
    assert done.stdout == "" and report.read_text() == "earlier"


def test_endless_files_are_refused(shell):
    assert "1 MiB" in shell.run("sh", "-c", "yes | spindrift sim /dev/stdin", status=2).stderr
    assert "1 MiB" in sim(shell, POISSON + 'sizes_file = "/dev/zero"', status=2).stderr


def test_the_report_does_not_replace_the_scenario(shell):
    assert "another file" in sim(shell, START, "--report", "./my.toml", status=2).stderr
