"""rdma-core's own tests, and a release of it that the provider does not know."""

import gzip
import re
from pathlib import Path

from harness import HARSH, ROOT, new_key

INSTALLED = Path("/usr/share/doc/rdma-core/tests")


def run_suite(shell, left_out, options=(), choice=()):
    """Returns the names of the tests that passed, and of those that were skipped."""
    (shell.directory / "tests").mkdir(exist_ok=True)
    for path in INSTALLED.glob("*.py*"):
        if not re.match(f"test_({left_out})", path.name):
            text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            (shell.directory / "tests" / path.name.removesuffix(".gz")).write_bytes(text)
    report = shell.run("spindrift", "lab", *options, "--", "/usr/bin/python3", "-B",
                       "tests/run_tests.py", "--verbose", *choice).stderr
    print(report)
    # Python may write a warning between a test's name and its result.
    entries = re.split(r"(?m)^(?=test_\w+ \()", report)[1:]
    skipped = [entry.split()[0] for entry in entries if re.search(r"\bskipped ['\"]", entry)]
    assert re.search(rf"(?m)^Ran {len(entries)} tests.*\n\nOK", report)
    assert not skipped or f"OK (skipped={len(skipped)})" in report
    return [name for entry in entries if (name := entry.split()[0]) not in skipped], skipped


def are_documented(skipped):
    documented = re.findall(r"`(\w+)`", (ROOT / "doc/conformance.md").read_text())
    return {name.removeprefix("test_") for name in skipped} <= set(documented)


def test_the_tests_of_efa_pass(shell):
    passed, skipped = run_suite(shell, "mlx5|cuda|(?!addr|efa)", ["--efa"], ["-k", "test_efa"])
    assert len(passed) >= 14 and are_documented(skipped), skipped


def test_the_vendor_neutral_tests_pass(shell):
    passed, skipped = run_suite(shell, "mlx5|efa|cuda")
    assert len(passed) >= 120 and are_documented(skipped), skipped


def test_they_pass_under_a_key_and_on_a_harsh_fabric(shell):
    def passed(options, choice=()):
        return run_suite(shell, "mlx5|efa|cuda", ["--key", key, *options], choice)[0]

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
