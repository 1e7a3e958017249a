"""Every way of asking whether there is RDMA finds the same devices, in order, and no others."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, eventually, is_running
from hosts import address, neighbours

NODES = ["rdma_cm", "uverbs0", "uverbs1"]
DEVICES = ["spindrift0", "spindrift1"]
# Each way prints the names in $1, one to a line.
LISTERS = {
    "ls": 'ls "$1"',
    "ls-l": 'ls -l "$1" 2>&1 | sed "1d; s/ ->.*//; s/.* //"',
    "find": 'find "$1" -mindepth 1 -maxdepth 1 -printf "%f\\n"',
    "bash": """bash -c 'shopt -s nullglob; for f in "$0"/*; do echo "${f##*/}"; done' "$1" """,
    "dash": """dash -c 'cd -P "$0" && for f in *; do echo "$f"; done' "$1" """,
    **{way: f'libc-views {way} "$1" | sed "s,.*/,,"' for way in ("scandir", "seekdir", "glob")},
}
# Prints the names of the calls that find each path, as JSON.
PROBE = """
import ctypes, json, os, sys
libc, room, here = ctypes.CDLL(None), ctypes.create_string_buffer(4096), -100
root = os.open("/", os.O_PATH)
for name in ("fopen", "fopen64", "realpath", "__realpath_chk", "canonicalize_file_name"):
    getattr(libc, name).restype = ctypes.c_void_p
def calls(path):
    for name in ("open", "open64", "__open_2", "__open64_2", "access", "eaccess", "euidaccess"):
        yield name, (path, 0)
    for name in ("openat", "openat64", "__openat_2", "__openat64_2", "faccessat"):
        yield name, (root, path.lstrip(b"/"), 0, 0)
    for name in ("stat", "stat64", "lstat", "lstat64", "statfs", "statvfs", "realpath"):
        yield name, (path, room)
    for name in ("__xstat", "__xstat64", "__lxstat", "__lxstat64"):
        yield name, (1, path, room)
    for name in ("fstatat", "fstatat64"):
        yield name, (root, path.lstrip(b"/"), room, 0)
    yield from [("__fxstatat", (1, here, path, room, 0)), ("statx", (here, path, 0, 0, room)),
                ("fopen", (path, b"r")), ("fopen64", (path, b"r")),
                ("__realpath_chk", (path, room, 4096)), ("canonicalize_file_name", (path,)),
                ("llistxattr", (path, room, 4096))]
    faccessat = {"x86_64": 269, "aarch64": 48}[os.uname().machine]
    yield "syscall", (faccessat, here, path, 0)
print(json.dumps({path: {name: getattr(libc, name)(*arguments) not in (-1, None)
                         for name, arguments in calls(path.encode())} for path in sys.argv[1:]}))
"""
# Prints the devices of each libibverbs and librdmacm that it is given, having used them.
LOADER = """
import ctypes, sys
def names(library):
    lister = "rdma_get_devices" if "rdmacm" in library._name else "ibv_get_device_list"
    getattr(library, lister).restype = ctypes.POINTER(ctypes.c_void_p)
    for name in ("ibv_open_device", "ibv_alloc_pd", "ibv_create_cq"):
        getattr(library, name).restype = ctypes.c_void_p
    library.ibv_get_device_name.restype = ctypes.c_char_p
    count = ctypes.c_int()
    for each in map(ctypes.c_void_p, getattr(library, lister)(ctypes.byref(count))[:count.value]):
        context = each if "rdma" in lister else ctypes.c_void_p(library.ibv_open_device(each))
        assert library.ibv_alloc_pd(context) and library.ibv_create_cq(context, 1, None, None, 0)
        yield library.ibv_get_device_name(ctypes.c_void_p.from_address(context.value)).decode()
for path in sys.argv[1:]:
    print(*names(ctypes.CDLL(path)), flush=True) if path != "wait" else input()
"""


@pytest.fixture
def lab(shell):
    """Runs a script under the variables of one lab, and returns its output."""
    shell.share_run_directory()
    shell.environment["PATH"] += f":{BUILD}/tests"
    holder = shell.hold("lab")
    variables = shell.run("spindrift", "env").stdout.splitlines()
    yield lambda script, *arguments, status=0: shell.run(
        "env", *variables, "bash", "-ec", script, "bash", *arguments, status=status).stdout
    shell.finish(holder)


def found_by(output):
    """Of the probe's paths, those that every call finds. The others, none may."""
    answers = json.loads(output)
    assert all(len(set(calls.values())) == 1 for calls in answers.values()), answers
    return [path for path, calls in answers.items() if calls["stat"]]


def test_every_call_finds_the_same_files_however_they_are_spelt(lab):
    there = [
        "/dev/infiniband", "/dev/infiniband/", "/dev/infiniband/uverbs1", "/dev/infiniband/rdma_cm",
        "//dev//infiniband/./uverbs0", "/dev/infiniband/../infiniband/uverbs0",
        "/dev/infiniband/../zero", "/sys/class/infiniband/", "/sys/class/misc/rdma_cm/abi_version",
        "/sys/./class/net/../infiniband/spindrift1/node_guid", "/sys/class/infiniband/../net/lo",
        "/sys/class/infiniband/spindrift0/ports/../../../infiniband_verbs/uverbs1/ibdev",
        "/sys/class/infiniband_verbs/uverbs0/device/net/lo/mtu",
        "/sys/class/infiniband/spindrift0/ports/1/gid_attrs/ndevs/0"]
    missing = ["/dev/infiniband/uverbs7", "/dev/infiniband/uverbs", "/dev/infiniband/uverbs0/",
               "/dev/infiniband/rdma_cm0", "/dev/infiniband/umad0", "/sys/class/infiniband_mad",
               "/sys/class/infiniband/spindrift2", "/sys/infiniband", "/sys/class/rdma_cm"]
    assert found_by(lab('"$@"', sys.executable, "-c", PROBE, *there, *missing)) == there


def test_every_listing_has_the_same_names(lab):
    wanted = {"/dev/infiniband": NODES, "/sys/class/infiniband/": DEVICES, "/dev": ["infiniband"],
              "/sys//class/.": ["infiniband", "infiniband_verbs"], "/sys/class/misc": ["rdma_cm"]}
    for directory, names in wanted.items():
        if "infiniband" not in directory:
            names = names + [name for name in os.listdir(directory)
                             if not name.startswith(("infiniband", "rdma_cm"))]
        for way, script in LISTERS.items():
            assert sorted(lab(script, directory).split()) == sorted(names), (way, directory)


@pytest.mark.parametrize("root", ["/dev/infiniband", "/sys/class/infiniband", "/sys/class", "/dev"])
def test_every_walk_meets_the_same_files(lab, root):
    def rdma_lines(script):
        return sorted(line for line in lab(script, root).splitlines()
                      if re.match(". /(dev|sys/class|sys/class/misc)/(infiniband|rdma_cm)", line))

    expected = rdma_lines('find "$1" -printf "%y %p\\n" | sed "s/^f/-/"')
    assert ("c /dev/infiniband/uverbs1" if "/dev" in root else
            "- /sys/class/infiniband/spindrift1/ports/1/gid_attrs/types/0") in expected
    for way in ("nftw", "nftw-chdir", "fts", "fts-chdir"):
        assert rdma_lines(f'libc-views {way} "$1"') == expected, way


def test_the_kernels_own_adapters_are_hidden(lab, machine):
    output = lab('unshare --mount sh -ec "$1"', """
        mount -t tmpfs tmpfs /sys/class
        env -u LD_PRELOAD mkdir -p /sys/class/infiniband/mlx5_0 /sys/class/infiniband_mad/umad0
        test ! -e /sys/class/infiniband/mlx5_0; test ! -e /sys/class/infiniband_mad; find /sys/class
        libc-views nftw /sys/class; libc-views fts /sys/class; libc-views glob '/sys/class/*'""")
    assert not re.search("mlx5|_mad", output)
    assert output.count("/sys/class/infiniband/spindrift1\n") == 4


def test_nodes_are_character_devices(lab):
    listing = lab("ls -l /dev/infiniband 2>&1").splitlines()[1:]
    assert [(line[:10], line.split()[-1]) for line in listing] == [
        ("crw-rw-rw-", name) for name in NODES]
    assert lab("""cd /dev; test -d infiniband; cd infiniband; test -c uverbs1 -a -w rdma_cm
                  test ! -e uverbs2 -a ! -L uverbs0; : <>uverbs0 <>rdma_cm
                  stat -c %F uverbs0; find . -type c | wc -l""") == "character special file\n3\n"
    assert lab('"$@"', sys.executable, "-c", """import glob, os, pathlib
print([each.name for each in pathlib.Path("/dev/infiniband").iterdir() if each.is_char_device()],
      [each.is_symlink() for each in os.scandir("/dev/infiniband")], glob.glob("/dev/inf*/*1"))
""") == f"{NODES} {3 * [False]} ['/dev/infiniband/uverbs1']\n"


def test_a_script_cannot_invent_a_device(lab):
    lab("touch /dev/infiniband/uverbs7 || echo | tee /sys/class/infiniband/mlx5_0", status=1)
    assert lab("ls /dev/infiniband; ls /sys/class/infiniband").split() == NODES + DEVICES


def test_paths_come_back_as_they_are_shown(lab):
    assert lab("""cd -P /sys/class/infiniband/spindrift0; pwd -P; /bin/pwd; realpath ports ../..
                  readlink -f /dev//infiniband/uverbs1 /sys/class/infiniband_verbs/uverbs1/device
                  cat ../../net/lo/type; cd -P ../..; pwd -P""").split() == [
        *2 * ["/sys/class/infiniband/spindrift0"], "/sys/class/infiniband/spindrift0/ports",
        "/sys/class", "/dev/infiniband/uverbs1", "/sys/class/infiniband/spindrift1/device", "772",
        "/sys/class"]
    assert lab('"$@"', sys.executable, "-c", """import ctypes
resolve = ctypes.CDLL(None).canonicalize_file_name
resolve.restype = ctypes.c_char_p
print(resolve(b"/dev/./infiniband/uverbs0").decode(), resolve(b"/dev/infiniband/").decode())
""").split() == ["/dev/infiniband/uverbs0", "/dev/infiniband"]


def test_other_files_of_those_names_are_left_alone(lab):
    assert lab("""mkdir -p dev/infiniband; cd dev; ls /dev/infiniband >rdma_cm
                  echo own >infiniband/uverbs0; cd infiniband; cat uverbs0; ls ..
                  test "$(/bin/pwd)" = "$HOME/dev/infiniband" """).split() == [
        "own", "infiniband", "rdma_cm"]


def test_rdma_lists_devices_and_links(lab):
    guids = lab("cat /sys/class/infiniband/*/node_guid").split()
    devices = json.loads(lab("rdma -j -d dev"))
    assert [(each["ifindex"], each["ifname"], each["node_type"], each["node_guid"])
            for each in devices] == [(n, DEVICES[n], "ca", guids[n]) for n in (0, 1)]
    assert "XRC" in devices[0]["caps"]
    assert [line.strip() for line in lab("rdma link").splitlines()] == [
        f"link {name}/1 state ACTIVE physical_state LINK_UP netdev lo" for name in DEVICES]
    [link] = json.loads(lab("rdma -j -d link show spindrift1/1"))
    assert (link["ifname"], link["port"], link["netdev_index"]) == ("spindrift1", 1, 1)
    assert "copy-on-fork on" in lab("rdma system")
    assert "Wrong device name" in lab("rdma link show spindrift2/1 2>&1", status=1)
    assert "not supported" in lab("rdma dev set spindrift0 name other 2>&1", status=1)


def test_a_netlink_request_may_be_sent_in_any_way(lab):
    """UCX gathers it from two parts, and gives no address."""
    assert lab('"$@"', sys.executable, "-c", """import os, re, socket, struct
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 20)
parts = [struct.pack("IHHII", 24, 5 << 10 | 1, 1, 7, 0), struct.pack("HHI", 8, 1, 1)]
whole = b"".join(parts)
for send in (lambda: link.sendmsg(parts), lambda: link.send(whole),
             lambda: link.sendto(whole, (0, 0)), lambda: os.write(link.fileno(), whole)):
    print(send(), *re.findall(r"spindrift\\d", str(link.recv(4096))))
""") == 4 * "24 spindrift1\n"


ORDER = f"""ibv_devices | awk 'NR > 2 {{ print $1 }}' | xargs
    ibv_devinfo -l | sed 1d | xargs; ls -U /sys/class/infiniband | xargs
    {sys.executable} -c "$0" librdmacm.so.1"""


@pytest.mark.parametrize("options", [[], ["--efa"]], ids=["own", "efa"])
def test_devices_are_listed_in_order(shell, options):
    output, _ = shell.lab(["--hosts", "12", *options], "bash", "-ec",
                          ORDER + "; rdma dev | cut -d: -f2 | xargs", LOADER)
    assert output.splitlines() == 5 * [" ".join(f"spindrift{n}" for n in range(12))]


def test_they_are_in_order_without_netlink_too(shell):
    output, _ = shell.lab(["--hosts", "12"], "without", "netlink", "bash", "-ec",
                          ORDER + "; ! rdma dev", LOADER)
    assert output.splitlines() == 4 * [" ".join(f"spindrift{n}" for n in range(12))]


def test_an_engine_in_process_is_found_before_it_starts(shell, any_user):
    output, _ = shell.lab(["--in-process"], "bash", "-ec",
                          "ls /dev/infiniband; rdma dev | cut -d: -f2")
    assert output.split() == NODES + DEVICES


def test_a_daemons_devices_follow_its_interfaces_not_their_addresses(machine):
    host, peer = neighbours(machine)
    host.wire("eth1", peer, "eth1")
    host.script("ip link set eth0 address 02:00:00:00:00:09; ip link set eth1 up address "
                f"02:00:00:00:00:01; ip address add {address(4, 2, 1)}/24 dev eth1")
    peer.attach("eth1", 2, 2)
    with host.daemon("--iface eth0 --iface eth1"):
        listed = host.verbs(shlex.join([sys.executable, "-c", LOADER, "librdmacm.so.1"]))
        assert listed.splitlines()[0].split() == DEVICES
        host.run("ip link set eth1 down")
        eventually(lambda: re.findall(r"link (\S+) state (\S+) .* netdev (\S+)",
                                      host.verbs("rdma link")) == [
            ("spindrift0/1", "ACTIVE", "eth0"), ("spindrift1/1", "DOWN", "eth1")])


def test_a_program_that_outlives_its_engine_lists_the_next_ones_devices(machine):
    host, _ = neighbours(machine)
    with host.configured('[[device]]\nname = "first"\ninterface = "eth0"'):
        variables = host.run("spindrift env").splitlines()
        program = host.start(shlex.join(["env", *variables, sys.executable, "-c", LOADER,
                                         "libibverbs.so.1", "wait", "libibverbs.so.1"]))
        assert program.stdout.readline() == "first\n"
    with host.configured('[[device]]\nname = "second"\ninterface = "eth0"'):
        assert program.communicate("\n")[0] == "second\n"


@pytest.mark.parametrize("engine", ["none", "killed"])
def test_nothing_is_found_where_there_is_no_engine(shell, engine):
    directory = shell.share_run_directory()
    if engine == "killed":
        holder = shell.hold("lab")
        shell.run("cp", "-a", directory, "left")
        pid = shell.stat()["engine_pid"]
        os.kill(pid, signal.SIGKILL)
        shell.finish(holder, status=1)
        eventually(lambda: not is_running(pid) and not directory.exists())
        (shell.directory / "left").rename(directory)  # as a daemon's directory would be
    inside = ["env", *shell.run("spindrift", "env").stdout.splitlines()]
    paths = ["/dev/infiniband", "/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm",
             "/sys/class/infiniband", "/sys/class/misc/rdma_cm"]
    assert found_by(shell.run(*inside, sys.executable, "-c", PROBE, *paths).stdout) == []
    assert "Failed to get IB devices list" in shell.run(*inside, "ibv_devices", status=1).stderr
    listed = shell.run(*inside, "sh", "-c", "ls /dev /sys/class; rdma link; :").stdout
    assert not re.search("infiniband|spindrift", listed)


def bundle(shell, *programs):
    """Renames libibverbs and librdmacm as auditwheel does. Returns the copies' paths."""
    linked = shell.run("sh", "-c", "ldd $(command -v rping)").stdout
    originals = [Path(path) for path in re.findall(r"lib(?:ibverbs|rdmacm).so.1 => (\S+)", linked)]
    renamed = {path: shell.directory / path.name.replace(".so", "-0a1b2c3d.so")
               for path in sorted(originals)}
    for original, copy in renamed.items():
        shutil.copy(original, copy)
        shell.run("patchelf", "--set-soname", copy.name, copy)
    for file in [*renamed.values(), *(shutil.copy(shutil.which(name), shell.directory)
                                      for name in programs)]:
        for original, copy in renamed.items():
            shell.run("patchelf", "--replace-needed", original.name, copy.name, file)
        shell.run("patchelf", "--set-rpath", shell.directory, file)
    return list(renamed.values())


def test_programs_linked_against_renamed_libraries_need_no_other(shell, lab):
    bundle(shell, "ibv_ud_pingpong", "rping")
    # Whatever asked for the system's copies would get these, and fail.
    for name in ("libibverbs.so.1", "librdmacm.so.1"):
        (shell.directory / name).touch()
    output = lab("""export LD_LIBRARY_PATH=.; pair ./ibv_ud_pingpong -g 0 -c -n 10 -e
                    ./rping -s -V -C 3 &
                    until spindrift stat --json | jq -e '.cm.listeners > 0'; do sleep 0.01; done
                    ./rping -c -v -V -C 3 -a 127.0.0.1 -I 127.0.0.2; wait $!""")
    assert "10 iters in" in output and output.count("ping data") == 3


def test_several_copies_that_are_loaded_privately_all_have_the_devices(shell, lab):
    verbs, cm = bundle(shell)
    another = shutil.copy(verbs, shell.directory / "libother.so")
    shell.run("patchelf", "--set-soname", "libother.so", another)
    for order in ([verbs, cm, another, "librdmacm.so.1"], ["libibverbs.so.1", cm, another]):
        output = lab('"$@"', sys.executable, "-c", LOADER, *order)
        assert output.splitlines() == len(order) * [" ".join(DEVICES)]


def test_a_copy_of_an_unknown_release_is_named_and_the_others_work(shell, lab):
    verbs, _ = bundle(shell)
    verbs.write_bytes(re.sub(rb"(?<=rdmav)\d\d|(?<=verbs_register_driver_)\d\d", b"70",
                             verbs.read_bytes()))
    output = lab('"$@" 2>errors', sys.executable, "-c", LOADER, verbs, "libibverbs.so.1", verbs)
    assert output.splitlines() == ["", " ".join(DEVICES), ""]
    assert re.findall("spindrift: .*", (shell.directory / "errors").read_text()) == [
        f"spindrift: {verbs} is not supported, so no device is listed; expected rdma-core 39 to 65"]


def test_the_manuals_recipe_for_programs_that_go_around_libc(shell, root, any_user):
    [recipe] = re.findall(r"(?ms)^    spindrift lab -- unshare.*?\./program$",
                          (ROOT / "doc/applications.md").read_text())
    program = shell.directory / "program"
    # Tools that have no shim stand for such a program.
    program.write_text("""#!/bin/sh -e
        ibv_devinfo | grep -c PORT_ACTIVE; unset LD_PRELOAD
        ls /sys/class/infiniband; ls "$SYSFS_PATH/dev/infiniband"; test -c /dev/infiniband/uverbs1
        cat /sys/class/net/lo/type /dev/null""")
    program.chmod(0o755)
    assert shell.run("sh", "-c", recipe).stdout.split() == ["2", *DEVICES, *NODES, "772"]


def test_ucx_is_told_not_to_look_for_routes_and_its_user_has_the_last_word(shell, machine):
    host = machine.namespace()
    host.script("""cp -a /etc /run/etc; mount --bind /run/etc /etc; mkdir -p /etc/ucx
                   echo UCX_ZCOPY_THRESH=1234 >/etc/ucx/ucx.conf""")
    (shell.directory / "ucx.conf").write_text("UCX_BCOPY_THRESH=567\n")
    settings = host.verbs("strace -o reads -e read -s 200 ucx_info -c")
    assert "UCX_ZCOPY_THRESH=1234" in settings and "UCX_BCOPY_THRESH=567" in settings
    # Debian's UCX is too old to show the setting. Whatever is read later overrules it.
    assert re.findall(r'"(.*REACHABILITY.*)"', (shell.directory / "reads").read_text()) == [
        r"UCX_IB_ROCE_REACHABILITY_MODE=all\nUCX_TCP_MAX_BW=40MBs\nUCX_TLS=^sm\n"
        r"UCX_ZCOPY_THRESH=1234\n"]
    assert "unused" not in host.verbs("ucx_info -p -u t")
