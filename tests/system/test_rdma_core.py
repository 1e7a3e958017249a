"""rdma-core's own tests, and a release of it that the provider does not know."""

import gzip
import re
from pathlib import Path

from harness import HARSH, ROOT, new_key

INSTALLED = Path("/usr/share/doc/rdma-core/tests")


def run_suite(shell, left_out, options=(), choice=()):
    (shell.directory / "tests").mkdir(exist_ok=True)
    for path in INSTALLED.glob("*.py*"):
        if not re.match(f"test_({left_out})", path.name):
            text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            (shell.directory / "tests" / path.name.removesuffix(".gz")).write_bytes(text)
    return shell.run("spindrift", "lab", *options, "--", "/usr/bin/python3", "-B",
                     "tests/run_tests.py", "--verbose", *choice).stderr


def test_the_tests_of_efa_pass(shell):
    report = run_suite(shell, "mlx5|cuda|(?!addr|efa)", ["--efa"], ["-k", "test_efa"])
    print(report)
    assert re.search(r"^Ran 16 tests.*^OK \(skipped=2\)", report, re.MULTILINE | re.DOTALL)


def test_the_vendor_neutral_tests_pass(shell):
    report = run_suite(shell, "mlx5|efa|cuda")
    ran = int(re.search(r"^Ran (\d+) tests", report, re.MULTILINE)[1])
    entries = re.split(r"^(?=test_\w+ \()", report, flags=re.MULTILINE)
    skipped = [entry.split()[0] for entry in entries if "... skipped" in entry]
    assert f"OK (skipped={len(skipped)})" in report
    assert ran - len(skipped) >= 120
    documented = re.findall(r"`(\w+)`", (ROOT / "doc/conformance.md").read_text())
    assert {name.removeprefix("test_") for name in skipped} <= set(documented)


def test_they_pass_under_a_key_and_on_a_harsh_fabric(shell):
    def passed(options, choice=()):
        report = run_suite(shell, "mlx5|efa|cuda", ["--key", key, *options], choice)
        print(report)
        assert re.search(r"(?m)^OK", report)
        entries = re.split(r"(?m)^(?=test_\w+ \()", report)[1:]
        return [entry.split()[0] for entry in entries if "... skipped" not in entry]

    key = new_key(shell)
    on_perfect = passed([])
    assert len(on_perfect) >= 120
    # These wait for each datagram, which nothing resends.
    reliable = [name for name in on_perfect
                if not re.search("_udp?_traffic|events_ud|_ex_ud_", name)]
    assert len(reliable) >= 110
    assert passed(HARSH, [f"-k*.{name}" for name in reliable]) == reliable


def test_an_unknown_release_is_refused_in_one_line(shell):
    linked = shell.run("sh", "-c", "ldd $(command -v ibv_devices)").stdout
    library = Path(re.search(r"libibverbs.so.1 => (\S+)", linked)[1]).read_bytes()
    future, count = re.subn(rb"(?<=rdmav)\d\d|(?<=verbs_register_driver_)\d\d", b"70", library)
    assert count >= 2
    (shell.directory / "libibverbs.so.1").write_bytes(future)

    done = shell.run("spindrift", "lab", "--", "env", "LD_LIBRARY_PATH=.", "ibv_devices")
    assert "spindrift0" not in done.stdout
    assert [line for line in done.stderr.splitlines() if "rdma-core 39 to 65" in line] == [
        "spindrift: this libibverbs is not supported, so no device is listed; "
        "expected rdma-core 39 to 65"]
