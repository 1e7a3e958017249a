"""The tools, and the rules of the architecture that can be checked mechanically."""

import json
import re
import subprocess

import pytest
from harness import BUILD, ROOT, TIMEOUT, assert_passed

# Lowest first. A library includes only those before it.
LAYERS = ["base", "os", "wire", "net", "fabric", "congestion", "spray", "transport", "srd", "cm",
          "memory", "queue", "engine", "control", "monitor", "kernel", "sim"]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True,
                          timeout=3 * TIMEOUT).stdout


def symbols(path, *options):
    return {line.split()[-1].partition("@")[0]
            for line in output_of("nm", *options, path).splitlines() if " " in line}


def test_includes_point_down():
    assert sorted(LAYERS) == sorted(path.name for path in (ROOT / "lib").iterdir() if path.is_dir())
    for path in (ROOT / "lib").glob("*/*pp"):
        allowed = LAYERS[:LAYERS.index(path.parent.name) + 1]
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= set(allowed), path


@pytest.mark.parametrize("library", ["wire", "net", "congestion", "spray", "transport", "srd",
                                     "cm"])
def test_the_protocol_does_no_io(tmp_path, library):
    # What is left to be compiled at link time does not yet list printf and its like.
    output_of("g++", "-r", "-flinker-output=nolto-rel", "-o", tmp_path / "code",
              "-Wl,--whole-archive", BUILD / f"lib/lib{library}.a")
    needed = symbols(tmp_path / "code", "--undefined-only")
    pure = (r"_Z|__|_GLOBAL_OFFSET_TABLE_|_Unwind_Resume|"
            r"(mem\w+|crc32_gzip_refl|inet_ntop|inet_pton|strcmp|strlen|log|pow|sqrt)$")
    assert needed
    assert [name for name in needed if not re.match(pure, name)] == []
    assert [name for name in needed if re.search("clock3now|6thread|spindrift2os", name)] == []


def test_what_loads_into_applications_exports_only_its_entry_points():
    provider = BUILD / "drivers/verbs/libspindrift-rdmav34.so"
    shim = BUILD / "drivers/shim/libspindrift-shim.so"
    assert symbols(provider, "--dynamic", "--defined-only") == set()
    libc = re.search(r"libc\.so\.6 => (\S+)", output_of("ldd", shim))[1]
    assert symbols(shim, "--dynamic", "--defined-only") - symbols(libc, "--dynamic") == {
        "spindrift_shim_set_hooks"}
    efa = BUILD / "drivers/efa/libspindrift-efa.so"
    assert symbols(efa, "--dynamic", "--defined-only") == {
        "efadv_create_driver_qp", "efadv_create_qp_ex", "efadv_query_device", "ibv_query_device",
        "spindrift_efa_is_preloaded"}
    assert not re.search(r"librte|libstdc", output_of("ldd", provider, shim, efa))
    engine = BUILD / "apps/spindrift/libspindrift-engine.so"
    assert symbols(engine, "--dynamic", "--defined-only", "--extern-only") == {
        "spindrift_start_engine"}
    assert "librte" not in output_of("ldd", engine)


@pytest.mark.long
def test_the_demo_prints_three_measured_rows():
    rows = re.findall(r"(sprayed|plain) +([\d.]+) +(\d+) +(\d+) +([\d.]+)%",
                      output_of(ROOT / "tools/demo"))
    assert [row[0] for row in rows] == ["sprayed", "sprayed", "plain"]
    assert all(float(row[1]) > 0 for row in rows)
    assert int(rows[0][2]) > 8 and int(rows[2][2]) <= 2
    assert float(rows[0][4]) < float(rows[1][4]) < float(rows[2][4])


@pytest.mark.long
def test_the_benchmark_of_congestion_control_runs():
    name, *shares = output_of(ROOT / "tools/bench-cc", "2", "hpcc").splitlines()[1].split()
    assert name == "hpcc" and len(shares) == 3 and all(0 < float(share) for share in shares)


@pytest.mark.long
def test_the_benchmark_runs(tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"], timeout=TIMEOUT).returncode:
        pytest.skip("needs network namespaces")
    [measured] = json.loads(output_of(ROOT / "tools/bench", "--rounds=1", "--seconds=1", "--json",
                                      "--plots", tmp_path))
    assert len(measured) == 52
    for title, sample in measured.items():
        assert (sample["value"] > 0 or "idle engine" in title) and min(sample["distances_ns"]) > 0
    shown = re.findall(r"plots/([\w-]+\.svg)", (ROOT / "doc/performance.md").read_text())
    assert sorted(shown) == sorted(path.name for path in tmp_path.iterdir())
    assert "two daemons over memif" in (tmp_path / "bandwidth.svg").read_text()


# Both ends' engines and the simulated fabric together. Each is about a tenth over GCC 12's count.
@pytest.mark.parametrize("messages, budget", [("small", 5550), ("large", 8700)])
def test_the_packet_path_keeps_to_its_budget_of_instructions(tmp_path, messages, budget):
    counts = tmp_path / "counts"
    output = output_of("valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={counts}",
                       "--toggle-collect=spindrift::engine::Engine::poll()",
                       BUILD / "tests/unit-tests", f"a stream of {messages} WRITEs")
    assert_passed(output)
    instructions = int(re.search(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)[1])
    packets = int(re.search(r"(\d+) packets", output)[1])
    # Far under it, either callgrind has missed the path or the budget no longer guards it.
    assert budget / 2 < instructions / packets <= budget
