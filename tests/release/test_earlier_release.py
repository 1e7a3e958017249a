"""RC against a daemon of the last release, whose channel is of another version."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import AS_NOBODY, NOBODY, ROOT
from hosts import Host, address, neighbours, run_the_usual

RELEASE = "68fbaf7"


@pytest.fixture(scope="module")
def earlier():
    """The directory of its program. SPINDRIFT_TEST_EARLIER_BUILD names a build to use instead."""
    source = ROOT / f"build-{RELEASE}"
    build = Path(os.environ.get("SPINDRIFT_TEST_EARLIER_BUILD", source / "build"))
    if build.parent == source:
        source.mkdir(exist_ok=True)
        subprocess.run(["bash", "-ec", f"""set -o pipefail
            git -C .. archive {RELEASE} | tar -x
            tools/deps
            [[ -f build/build.ninja ]] || meson setup build -Doptimization=0 -Ddebug=false
            meson compile -C build"""], cwd=source, check=True, timeout=1800)
    return build / "apps/spindrift"


@pytest.mark.parametrize("role, family", [("server", 4), ("client", 4), ("server", 6)])
@pytest.mark.parametrize("user", [[], AS_NOBODY], ids=["root", "nobody"])
def test_rc_needs_no_setting(machine, earlier, user, role, family):
    """`role` is this release's."""
    order = slice(None, None, 1 if role == "server" else -1)
    here, there = neighbours(machine)[order]
    here.run(f"install -d -o {NOBODY if user else 0} /run/spindrift")
    new = Host(machine.shell, [*here.prefix, *user])
    old = Host(machine.shell, [*there.prefix, "env",
                               f"PATH={earlier}:{machine.shell.environment['PATH']}"])
    with new.daemon(), old.daemon():
        assert [host.stat()["devices"][0]["driver"] for host in (new, old)] == ["socket",
                                                                                "af_packet"]
        run_the_usual(*(new, old)[order], (address(family, 1, 1), address(family, 1, 2)), 20)
        for host in (new, old):
            assert host.counter("spray_sent") + host.counter("rx_icrc_errors") == 0
