"""`top` in a real terminal: tmux's."""

import re

import pytest
from harness import eventually, new_key
from hosts import Transfer, neighbours


class Terminal:
    def __init__(self, shell):
        self.shell = shell
        (shell.directory / "tmux.conf").write_text("set -g exit-empty off\nset -g status off\n")
        self.server = shell.start("tmux", "-S", "tmux", "-f", "tmux.conf", "-D")
        eventually((shell.directory / "tmux").exists)
        self.tmux("new-session", "-d", "-x", "150", "-y", "20", "sh")

    def tmux(self, *words):
        return self.shell.run("tmux", "-S", "tmux", "-N", *words).stdout

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, pattern):
        return eventually(lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.MULTILINE))


@pytest.fixture
def terminal(shell):
    shell.share_run_directory()
    opened = Terminal(shell)
    yield opened
    opened.tmux("kill-server")


def test_it_shows_traffic_and_follows_the_terminals_size(shell, terminal):
    shell.start("spindrift", "lab", "--rate", "1G", "--loss", "1%", "--fail-path", "3@0s", "--",
                "sh", "-c", "touch up; exec pair ib_write_bw -F --run_infinitely")
    eventually((shell.directory / "up").exists)
    terminal.type("spindrift top --interval 200ms", "Enter")
    terminal.shows(r"^DEVICE +STATE +TX-Gbit/s +RX-Gbit/s +ECN .* RESENT +PAUSE$")
    terminal.shows(r"^spindrift1 +up +0\.[1-9]\d\d +0\.0\d\d( +0){4} +[1-9]\d* +0$")
    # The busier direction comes first, with its loss and a mark for each path.
    terminal.shows(r"HEALTH\nspindrift1 +127\.0\.0\.1 +none +\d+k? +[\d.]+ [um]s +\d+k?"
                   r" +(?!0\.0)[\d.]+% +[\d.]+% +\d+/64 +(?=.*X)(?=.*!)[.e!X_]{64}$")
    terminal.tmux("resize-window", "-x", "30", "-y", "5")
    terminal.shows(r"\Aspindrift top.{,17}\nPaths.*\n\nDEVICE.*\nspindrift0 .*\n\Z")


def test_it_says_whether_a_peer_is_protected(shell, terminal, machine):
    hosts = neighbours(machine)
    del shell.environment["SPINDRIFT_RUN_DIR"]
    options = f"--iface eth0 --key {new_key(shell)}"
    with hosts[0].daemon(options):
        terminal.type(f"nsenter --target={hosts[0].pid} --mount env -u SPINDRIFT_RUN_DIR "
                      "spindrift top --interval 100ms", "Enter")
        with hosts[1].daemon(options), Transfer(*hosts):
            terminal.shows(r"PEER +PROTECTION .*\nspindrift0 +198\.18\.1\.2 +protected ")
        with hosts[1].daemon():
            hosts[1].start("spindrift doctor 198.18.1.1")
            terminal.shows(r"^spindrift0: 198\.18\.1\.2 has no key")


@pytest.mark.parametrize("ending, status", [("q", 0), ("C-c", 0), ("engine", 1)])
def test_it_leaves_the_terminal_as_it_was(shell, terminal, ending, status):
    lab = shell.hold("lab")
    terminal.type("echo earlier; a=$(stty -g); spindrift top --interval 100ms; "
                  "echo status $? $(test $a = $(stty -g) && echo restored)", "Enter")
    assert "earlier" not in terminal.shows("^spindrift1 +up").string
    if ending == "engine":
        shell.finish(lab)
    else:
        terminal.type(ending)
    screen = terminal.shows(rf"status {status} restored$").string
    assert "\nearlier\n" in screen and "DEVICE" not in screen
