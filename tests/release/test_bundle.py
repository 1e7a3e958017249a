"""The archive of `tools/package --bundle`, in containers whose images have nothing of ours."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from containers import USER, Container, check_pingpong, installed_at_opt, shell_command
from harness import BUILD, ROOT, Shell, assert_passed, await_server, new_key
from hosts import address, neighbours, on_this_machine, run_the_usual
from roots import SLOW, Root
from test_function_sockets import answers
from test_reload import ETH0, Site, tenant
from test_tenants import BLUE, landlord_and_peer

EXAMPLES = ROOT / "config"


@contextlib.contextmanager
def online_shell():
    with (tempfile.TemporaryDirectory(prefix="spindrift-test-") as name,
          contextlib.closing(Shell(None, Path(name))) as shell):
        os.chmod(name, 0o755)
        shell.environment = dict(os.environ)
        yield shell


@pytest.fixture(scope="module")
def archive():
    """SPINDRIFT_TEST_BUNDLE names one to use instead."""
    return Path(os.environ.get("SPINDRIFT_TEST_BUNDLE") or subprocess.run(
        [ROOT / "tools/package", "--bundle"], check=True, stdout=subprocess.PIPE, text=True,
        timeout=SLOW).stdout.removesuffix("\n"))


@pytest.fixture(scope="module")
def bundle(archive):
    with online_shell() as shell:
        shell.run("tar", "--extract", "--file", archive)
        assert os.listdir(shell.directory) == ["spindrift"]
        yield shell.directory / "spindrift"


@pytest.fixture(scope="module")
def image():
    """Returns a root of that suite which has only ibverbs-utils. Each number gives another."""
    with contextlib.ExitStack() as stack:
        made = {}

        def get(suite="trixie", number=1):
            if (suite, number) not in made:
                shell = stack.enter_context(online_shell())
                made[suite, number] = Root(shell, suite, "ibverbs-utils")
            return made[suite, number].tree

        yield get


@pytest.fixture
def containers(machine, bundle, image):
    def make(*mounts):
        return [Container(host, [*installed_at_opt(bundle), *mounts], image("trixie", number))
                for number, host in enumerate(neighbours(machine), 1)]

    return make


@pytest.fixture
def unpacked(shell, bundle):
    """This host's shell, with the bundle's program in front of the build's."""
    shell.environment["PATH"] = f"{bundle}/bin:{shell.environment['PATH']}"
    return shell


def test_it_needs_only_the_glibc_of_debian_12(shell, bundle):
    files = [path for path in [*bundle.glob("bin/*"), *bundle.glob("lib/spindrift/*.so*")]
             if not path.is_symlink()]
    carried = {path.name for path in files}
    assert {"spindrift", "libspindrift-engine.so", "libspindrift-shim.so"} <= carried
    # No name can be taken for a library of the application's.
    assert all(name.startswith("libspindrift-") for name in carried - {"spindrift"})
    for path in files:
        listing = shell.run("readelf", "--dynamic", "--version-info", "--wide", path).stdout
        for name in set(re.findall(r"\(NEEDED\).*\[(.*)\]", listing)) - carried:
            assert re.match(r"libc\.so\.6|libm\.so\.6|ld-linux", name), f"{path} needs {name}"
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= 36, path
        assert all(each.startswith("$ORIGIN/") for each in re.findall(r"PATH\).*\[(.*)\]", listing))


def test_it_has_the_licences_of_what_it_carries(bundle):
    licences = bundle / "share/licenses"
    packages = [line.split()[0] for line in (licences / "SOURCES").read_text().splitlines()]
    assert {"libdpdk-dev", "libssl-dev", "libstdc++6", "libmnl0", "libelf1"} <= set(packages)
    for name in ["spindrift", "common-licenses/LGPL-2.1", *packages]:
        assert re.search("(?i)copyright", (licences / name).read_text())


def test_a_host_with_a_newer_glibc_is_refused(machine, image):
    container = Container(machine.namespace(), [("ro", ROOT / "tools", "/source/tools")], image())
    assert "run this on Debian 12" in container.run("/source/tools/package --bundle", status=1)


@pytest.mark.parametrize("engine", ["", "--in-process"])
@pytest.mark.parametrize("key", ["", "--key /key"])
def test_two_debian_13_containers_talk(shell, containers, engine, key):
    os.chown(new_key(shell), USER, USER)
    check_pingpong(*containers(("ro", shell.directory / "key", "/key")), f"{engine} {key}")


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_every_command_works_wherever_it_is_unpacked(machine, bundle, image, suite):
    host, _ = neighbours(machine)
    mounts = [("ro", bundle, "/some/where"), ("ro", ROOT / "tools/pair", "/pair")]
    container = Container(host, mounts, image(suite),
                          ["PATH=/some/where/bin:/usr/bin", "TMPDIR=/dev/shm"])
    pingpong = "/pair ibv_rc_pingpong -g 0 -c -e -n 100"
    for options in ("lab --loss 1%", "lab --loss 1% --in-process", "run", "run --iface eth0"):
        assert "100 iters" in container.run(f"spindrift {options} -- {pingpong}")
    assert "0x1d0f" in container.run("spindrift run --efa -- ibv_devinfo")
    output = container.run(shell_command(f"""cd /dev/shm; spindrift keygen key; mkfifo log
        spindrift daemon --iface eth0 --key key 2>log &
        exec 3<log; grep --max-count=1 ready <&3
        env $(spindrift env) {pingpong}
        spindrift stat; spindrift doctor; kill $!; wait $!"""))
    assert "100 iters" in output and address(4, 1, 1) in output
    report = json.loads(container.run("spindrift perf write --check --json --duration 200ms"))
    assert report["total"]["checked_bytes"] > 0
    scenario = "/some/where/share/doc/spindrift/config/scenarios/incast.toml"
    assert json.loads(container.run(f"spindrift sim --json {scenario}"))


@pytest.mark.parametrize("engine", [[], ["--in-process"]], ids=["own", "in-process"])
def test_an_application_gets_no_library_that_it_could_have_itself(unpacked, engine):
    program = """import ctypes
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
assert verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
print(open("/proc/self/maps").read())"""
    maps = unpacked.run("spindrift", "lab", "--key", new_key(unpacked), *engine, "--",
                        "/usr/bin/python3", "-c", program).stdout
    assert "/lib/spindrift/libspindrift-rdmav34.so" in maps
    assert not re.findall(r"/lib(stdc|gcc|fmt|toml|ssl|crypto|rte_|numa|isal|mnl|bsd|IPSec)", maps)


def test_the_verbs_tests_pass(unpacked):
    """They are in C++, throw exceptions, and cancel threads."""
    assert_passed(unpacked.run("spindrift", "lab", "--", BUILD / "tests/verbs-tests",
                               "~[alone]~[large]", timeout=SLOW).stdout)


@pytest.mark.parametrize("driver", ["af_packet", "af_xdp"])
def test_its_other_ports_work(unpacked, machine, driver):
    hosts = neighbours(machine)
    options = f"--iface eth0 --driver {driver}"
    with hosts[0].daemon(options) as daemon, hosts[1].daemon(options):
        run_the_usual(*hosts, (address(4, 1, 1), address(4, 1, 2)), 20)
        assert "librte" not in Path(f"/proc/{daemon.pid}/maps").read_text()


def test_it_says_which_ports_it_lacks(unpacked, machine):
    host = machine.namespace()
    (unpacked.directory / "port.toml").write_text(
        on_this_machine(EXAMPLES / "dpdk-port.toml", "net_memif0"))
    assert "the bundle has no drivers for a port that DPDK owns" in host.run(
        "spindrift daemon --check --config port.toml", status=2)
    assert "the bundle has only DPDK's net_af_packet" in host.run(
        "spindrift perf --server -- --vdev net_memif0", status=1)


def test_it_serves_a_function_and_says_that_it_lacks_dma_devices(unpacked, machine):
    host, _ = landlord_and_peer(machine)
    path = "/run/vm/blue"
    with Site(host, ETH0 + tenant("blue", BLUE, vhost_user_socket=path)) as site:
        assert answers(host, path)
        with_dma = tenant("blue", BLUE, vhost_user_socket=path, dma_device="dma_skeleton0")
        assert "the bundle has only" in site.reload(ETH0 + with_dma, 2)
        assert answers(host, path)


def test_the_commands_of_the_kubernetes_example_work(machine, bundle, image):
    """The images are the roots, and the service is a line in the client's /etc/hosts."""
    service, *jobs = yaml.safe_load_all((EXAMPLES / "kubernetes.yaml").read_text())
    names = machine.shell.directory / "hosts"
    names.write_text(f"{address(4, 1, 1)} {service['metadata']['name']}\n")
    names.chmod(0o644)

    def start(host, pod, container, *mounts):
        volume = machine.shell.directory / host.pid
        mounts += tuple(("ro" if mount.get("readOnly") else "rw", volume, mount["mountPath"])
                        for mount in container["volumeMounts"])
        return Container(host, mounts, image(), user=pod["securityContext"]["runAsUser"]).start(
            shlex.join(container["command"] + container.get("args", [])))

    started = []
    for host, job in zip(neighbours(machine), jobs):
        pod = job["spec"]["template"]["spec"]
        host.run(f"mkdir -m 777 {host.pid}")
        machine.shell.finish(start(host, pod, *pod["initContainers"], *installed_at_opt(bundle)))
        started.append(start(host, pod, *pod["containers"], ("ro", names, "/etc/hosts")))
        if len(started) == 1:
            await_server(started[0], host.is_listening)
    outputs = [machine.shell.finish(process).stdout for process in started]
    assert ["1000 iters" in each and "invalid" not in each for each in outputs] == [True, True]


def test_the_edits_of_the_cdi_file_give_an_unchanged_image_a_tenant(unpacked, machine, bundle,
                                                                    image):
    specification = yaml.safe_load((EXAMPLES / "cdi.yaml").read_text())
    edits = specification["containerEdits"]
    host, _ = neighbours(machine)
    host.script("ip address add 192.0.2.11 dev eth0; ip address add 192.0.2.12 dev eth0")

    def container(device, user):
        mounts = [("ro" if "ro" in mount["options"] else "rw",
                   mount["hostPath"].replace("/opt/spindrift", str(bundle)), mount["containerPath"])
                  for mount in edits["mounts"] + device["containerEdits"]["mounts"]]
        return Container(host, mounts, image(), edits["env"], user)

    with host.daemon(f"--config {EXAMPLES}/tenants.toml"):
        server, client = map(container, specification["devices"], (1001, 1002))
        process = server.start("ibv_rc_pingpong -g 0 -c")
        await_server(process, host.is_listening)
        output = client.run("ibv_rc_pingpong -g 0 -c 127.0.0.1")
        assert re.search(r"local .*192\.0\.2\.12\n.*remote .*192\.0\.2\.11\n", output), output
        assert "1000 iters" in output and "invalid" not in machine.shell.finish(process).stdout


def test_the_steps_of_the_ci_job_work(archive, root):
    job = yaml.safe_load((EXAMPLES / "github-actions.yaml").read_text())["jobs"]["test"]
    install, unpack, test = (step["run"] for step in job["steps"])
    with online_shell() as shell:
        fresh = Root(shell, "trixie", "iproute2")
        shutil.copy(archive, fresh.tree / "bundle")
        fresh.run("bash", "-eo", "pipefail", "-c", install)
        fresh.run("BUNDLE_URL=file:///bundle", "GITHUB_PATH=/path", "bash", "-eo", "pipefail", "-c",
                  unpack)

        def run(script):
            return fresh.run("bash", "-c", f"PATH=$(cat /path):$PATH; ip link set lo up\n{script}"
                             "echo status $?", isolation=["--net"]).stdout

        output = run(test)
        assert output.count("1000 iters") == 2 and output.endswith("status 0\n")
        assert run(test.replace(" -c", " -c -n 1")).endswith("status 1\n")


@pytest.fixture(scope="module")
def podman(image):
    """A root that has it. There is no registry, so another root stands for the image debian:13."""
    with online_shell() as shell:
        fresh = Root(shell, "trixie", "podman")
        shell.run("tar", "--create", "--file", fresh.tree / "base.tar", "-C", image(), ".")
        fresh.run("STORAGE_DRIVER=vfs", "podman", "import", "/base.tar", "debian:13")
        yield fresh


def test_podman_builds_the_containerfile(archive, machine, podman):
    (podman.tree / "context").mkdir()
    shutil.copy(archive, podman.tree / "context/spindrift-bundle.tar.gz")
    shutil.copy(EXAMPLES / "Containerfile", podman.tree)
    # These options ask for neither cgroups nor higher limits, which a sandbox may not have to give.
    settings = json.loads(podman.run("STORAGE_DRIVER=vfs", "sh", "-ec", """
        podman build --pull=never --isolation=chroot --network=host --ulimit nofile=1024:1024 \\
          --ulimit nproc=1024:1024 -f /Containerfile -t spindrift /context >&2
        cp -a "$(podman image mount spindrift)" /built
        podman image inspect spindrift""").stdout)[0]["Config"]
    built = podman.tree / "built"
    check_pingpong(*(Container(host, [("ro", built / "opt", "/opt")], built, settings["Env"],
                               int(settings["User"])) for host in neighbours(machine)))


def test_podman_applies_the_cdi_file(podman):
    """It writes the runtime's configuration also where no runtime can start."""
    shutil.copy(EXAMPLES / "cdi.yaml", podman.tree)
    runtime = json.loads(podman.run("STORAGE_DRIVER=vfs", "sh", "-ec", """
        install -D /cdi.yaml /etc/cdi/spindrift.yaml
        podman create --name trial --cgroups=disabled --network=none \\
          --device spindrift.local/tenant=training debian:13 ibv_devinfo >&2
        podman init trial >&2 || true
        cat "$(podman inspect trial --format '{{.StaticDir}}')/config.json" """).stdout)
    assert "SPINDRIFT_RUN_DIR=/run/spindrift" in runtime["process"]["env"]
    assert {mount["source"] for mount in runtime["mounts"] if "spindrift" in mount["source"]} == {
        "/opt/spindrift", "/run/spindrift/tenants/training"}
