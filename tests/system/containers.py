"""Containers as `docker run --read-only --cap-drop ALL --user N` or a restricted pod has them."""

import re
import shlex
from pathlib import Path

from harness import BUILD, await_server
from hosts import Host, address

USER = 54321  # It has no name and no home.
PATH = "/opt/spindrift/bin:/usr/sbin:/usr/bin"
SET_UP = """image=$1 without=$2; shift 2
attach() { # MODE SOURCE TARGET
  if [ -d "$2" ]; then mkdir -p ".$3"; else [ -e ".$3" ] || touch ".$3"; fi
  mount --bind -o "$1" "$2" ".$3"
}
mount -t tmpfs -o mode=755 root /mnt; cd /mnt
mkdir dev proc sys run mnt; mkdir -m 1777 tmp
for name in bin sbin lib lib64 usr etc var; do
  if [ -L "$image/$name" ]; then cp -P "$image/$name" .
  elif [ -d "$image/$name" ]; then attach ro "$image/$name" "/$name"; fi
done
mount -t proc proc proc; mount -t sysfs -o ro sysfs sys
for name in bus fs irq sys sysrq-trigger; do
  [ ! -e proc/$name ] || mount --bind -o ro proc/$name proc/$name
done
for name in proc/acpi proc/asound proc/interrupts proc/kcore proc/keys proc/latency_stats \\
    proc/sched_debug proc/scsi proc/timer_list sys/firmware sys/devices/virtual/powercap; do
  if [ -d $name ]; then mount -t tmpfs -o ro masked $name
  elif [ -e $name ]; then mount --bind /dev/null $name; fi
done
mount -t tmpfs -o mode=755 dev dev
for name in null zero full random urandom; do attach rw /dev/$name /dev/$name; done
ln -s /proc/self/fd dev/fd; mkdir dev/shm; install "$without" dev/without
mount -t tmpfs -o size=64m,noexec,nosuid,nodev shm dev/shm
while [ "$1" != -- ]; do attach "$1" "$2" "$3"; shift 3; done; shift
pivot_root . mnt; umount --lazy /mnt; mount -o remount,bind,ro /
exec "$@" """


class Container(Host):
    """Each command is the first process of a new container, on the network of `host`.

    `mounts` are (ro or rw, source, target). Only /dev/shm can be written besides.
    """

    def __init__(self, host, mounts, image=Path("/"), variables=(), user=USER):
        super().__init__(host.shell, [
            *host.prefix, "unshare", "--mount", "--pid", "--ipc", "--uts", "--kill-child",
            "sh", "-ec", SET_UP, "sh", image, BUILD / "tests/without",
            *(word for mount in mounts for word in mount), "--",
            "setsid", "prlimit", "--memlock=65536",
            "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups",
            "unshare", "--map-current-user", "--keep-caps",
            "setpriv", "--bounding-set=-all", "--inh-caps=-all", "--ambient-caps=-all",
            "--no-new-privs", "--pdeathsig=KILL", "/dev/without", "privileged-calls",
            "env", "-i", f"PATH={PATH}", "HOME=/", *variables])
        self.host = host


def installed_at_opt(prefix):
    return [("ro", prefix, "/opt/spindrift")]


def check_pingpong(server, client, options="", count=200):
    """Between two containers on neighbours(). Neither may have anything to warn of."""
    command = f"spindrift run --iface eth0 {options} -- ibv_rc_pingpong -g 0 -c -n {count}"
    process = server.start(command)
    await_server(process, server.host.is_listening)
    done = [client.shell.finish(client.start(f"{command} {address(4, 1, 1)}")),
            server.shell.finish(process)]
    for each, peer in zip(done, (1, 2)):
        assert f"{count} iters" in each.stdout and "invalid data" not in each.stdout
        assert re.search(rf"remote address: .*:{address(4, 1, peer)}\n", each.stdout)
        assert each.stderr == ""


def shell_command(script):
    return f"sh -ec {shlex.quote(script)}"
