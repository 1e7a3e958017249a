"""Programs from conda-forge, which has newer releases than Debian."""

import subprocess

from harness import BUILD


def from_conda(name, *packages):
    """Returns the bin directory of an environment, which is kept with the build."""
    prefix = BUILD / "conda" / name
    wanted = prefix / "wanted"
    if not wanted.exists() or wanted.read_text().split() != list(packages):
        subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", prefix,
                        "--override-channels", "--channel", "conda-forge", *packages],
                       check=True, timeout=1200)
        wanted.write_text(" ".join(packages))
    return prefix / "bin"
