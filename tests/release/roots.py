"""Fresh Debian roots, with the fewest packages."""

import re
import shutil
from pathlib import Path

SLOW = 2400
OWN_SUITE = re.search("VERSION_CODENAME=(.*)", Path("/etc/os-release").read_text())[1]
# Unlike chroot, pivot_root leaves user namespaces allowed, which the tests use.
ENTER = """mount --bind "$0" "$0"; cd "$0"; mount -t proc proc proc; mount -t tmpfs tmpfs run
mount --rbind /sys sys; mount --rbind /dev dev; pivot_root . mnt; umount --lazy /mnt; "$@" """


class Root:
    def __init__(self, shell, suite, *packages):
        self.shell, self.tree = shell, shell.directory / "root"
        mirror = shell.run("apt-get", "indextargets", "--format", "$(REPO_URI)",
                           f"Codename: {OWN_SUITE}").stdout.split()[0]
        shell.run("unshare", "--mount", "debootstrap", "--variant=minbase",
                  f"--include={','.join(packages)}", suite, self.tree, mirror,
                  timeout=SLOW)
        shutil.copy("/etc/hosts", self.tree / "etc")

    def run(self, *command, isolation=()):
        """Whatever the command leaves running ends with it."""
        return self.shell.run("unshare", "--mount", "--pid", "--fork", *isolation, "sh", "-ec",
                              ENTER, self.tree, "env", "PATH=/usr/sbin:/usr/bin", "HOME=/root",
                              *command, timeout=SLOW)
