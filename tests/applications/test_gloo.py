"""Gloo's allreduce over its ibverbs transport."""

import subprocess

from harness import BUILD, TIMEOUT


def test_allreduce_on_four_ranks(shell):
    subprocess.run(["meson", "compile", "-C", BUILD, "gloo-allreduce"], check=True, timeout=TIMEOUT)
    # Of 4 MiB, each rank sends three times that in the plain ring, and one and a half times in
    # the chunked one. Each runs twice, which makes 144 MiB.
    output, stats = shell.lab(
        ["--loss", "1%", "--require-traffic", "144M"], "sh", "-c",
        'mkdir ranks; seq 0 3 | xargs -P 4 -n 1 "$0" ranks 4', BUILD / "tests/gloo-allreduce")
    assert sorted(output.splitlines()) == [
        f"rank {rank} of 4 on spindrift{rank % 2}: 0 wrong" for rank in range(4)]
    assert stats["fabric"]["lost"] > 0
