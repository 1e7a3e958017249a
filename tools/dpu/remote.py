"""Both ends of running a command in a guest, as ssh would, but with the words kept as they are.

    remote.py serve CLIENT_ADDRESS
    remote.py run ADDRESS USER COMMAND [ARGUMENT]...

The command gets the client's directory, environment, input and signals. Whatever it has started is
killed when it ends, or when the client does. A guest loads this file alone.
"""

import contextlib
import fcntl
import marshal
import os
import pwd
import select
import signal
import socket
import struct
import sys
from typing import NoReturn

PORT = 23
READY = "serving commands"
LOST = 255
CHUNK = 65536
HEADER = struct.Struct("!BI")
# The kinds of message. The first three are the descriptors' numbers.
INPUT, OUTPUT, ERRORS, START, SIGNAL, WANTS_INPUT, STATUS = range(7)
# These describe the client's machine.
LOCAL_VARIABLES = (b"DBUS_SESSION_BUS_ADDRESS", b"LD_PRELOAD", b"RDMAV_DRIVERS", b"SYSFS_PATH",
                   b"SPINDRIFT_RUN_DIR", b"XDG_RUNTIME_DIR")


def send(link: socket.socket, kind: int, data: bytes = b"") -> None:
    link.sendall(HEADER.pack(kind, len(data)) + data)


def receive(link: socket.socket) -> tuple[int, bytes]:
    def take(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := link.recv(size - len(data))):
                raise ConnectionResetError("the other end has gone")
            data += more
        return data

    kind, size = HEADER.unpack(take(HEADER.size))
    return kind, take(size)


def become(start: bytes, ends: list[int]) -> NoReturn:
    name, directory, command, environment = marshal.loads(start)
    try:
        user = pwd.getpwnam(name)
        os.setsid()
        for number, end in enumerate(ends):
            os.dup2(end, number)
            os.fchown(number, user.pw_uid, user.pw_gid)  # or /dev/stderr could not be opened
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.chdir(directory)
        home = os.fsencode(user.pw_dir)
        os.makedirs(home, exist_ok=True)
        os.chown(home, user.pw_uid, user.pw_gid)
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        os.execvpe(command[0], command, environment | {
            b"HOME": home, b"USER": name.encode(), b"LOGNAME": name.encode(),
            b"TMPDIR": b"/run/tmp"})
    except (KeyError, OSError) as error:
        os.write(2, f"cannot start {os.fsdecode(command[0])!r} in the guest: {error}\n".encode())
    os._exit(127)


def attend(link: socket.socket) -> None:
    start = receive(link)[1]
    (its_input, to_input), (output, its_output), (errors, its_errors) = (
        os.pipe() for _ in range(3))
    ends = [its_input, its_output, its_errors]
    if (child := os.fork()) == 0:
        become(start, ends)
    for end in ends:
        os.close(end)
    os.set_blocking(to_input, False)
    streams, ended, unread = {output: OUTPUT, errors: ERRORS}, os.pidfd_open(child), b""
    try:
        send(link, WANTS_INPUT)
        while True:
            ready, has_room, _ = select.select([link.fileno(), ended, *streams],
                                               [to_input] if unread else [], [])
            for stream in streams.keys() & ready:
                # One read empties a pipe, so nothing is left of a command that has ended.
                if data := os.read(stream, fcntl.fcntl(stream, fcntl.F_GETPIPE_SZ)):
                    send(link, streams[stream], data)
                else:
                    del streams[stream]
            if ended in ready:
                break
            if has_room:
                try:
                    unread = unread[os.write(to_input, unread):]
                    if not unread:
                        send(link, WANTS_INPUT)
                except BrokenPipeError:
                    unread = b""
            if link.fileno() in ready:
                kind, data = receive(link)
                if kind == SIGNAL:
                    os.kill(child, data[0])
                elif not (unread := data):
                    os.close(to_input)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    send(link, STATUS, bytes([status if status >= 0 else 128 - status]))
    # To close with input unread would reset the connection, and lose the last of the output.
    while link.recv(CHUNK):
        pass


def serve(client: str) -> NoReturn:
    listener = socket.create_server(("", PORT))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print(READY, flush=True)
    while True:
        link, (address, _) = listener.accept()
        # Or the guest's own users could ask to be root.
        if address == client and os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(ConnectionError):
                attend(link)
            os._exit(0)
        link.close()


def run(address: str, user: str, command: list[str]) -> int:
    signals, wake = os.pipe2(os.O_NONBLOCK)
    link = socket.create_connection((address, PORT))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    # A job in the background then finds its terminal unreadable, and is not stopped.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    environment = {name: text for name, text in os.environb.items() if name not in LOCAL_VARIABLES}
    send(link, START, marshal.dumps(
        (user, os.getcwdb(), [os.fsencode(word) for word in command], environment)))
    wants_input = False
    while True:
        ready = select.select([link.fileno(), signals] + [INPUT] * wants_input, [], [])[0]
        if signals in ready:
            send(link, SIGNAL, os.read(signals, 1))
        if INPUT in ready:
            data, wants_input = b"", False
            with contextlib.suppress(OSError):
                data = os.read(INPUT, CHUNK)
            send(link, INPUT, data)
        if link.fileno() in ready:
            kind, data = receive(link)
            if kind == STATUS:
                return data[0]
            wants_input |= kind == WANTS_INPUT
            try:
                while data:
                    select.select([], [kind], [])
                    data = data[os.write(kind, data):]
            except BrokenPipeError:
                return 128 + signal.SIGPIPE


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    try:
        sys.exit(run(sys.argv[2], sys.argv[3], sys.argv[4:]))
    except OSError as lost:
        print(f"lost the guest: {lost}", file=sys.stderr)
        sys.exit(LOST)
