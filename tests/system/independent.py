"""doc/protocol.md's encryption, written from that page and RFC 8446 with none of Spindrift's code.

As a program, with KEY_FILE OWN PEER, it makes a handshake with the engine at PEER and exchanges a
sealed probe for a sealed reset. It prints the packet keys.
"""

import hashlib
import hmac
import ipaddress
import json
import os
import socket
import struct
import sys
import zlib
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

PORT = 4791
HANDSHAKE, SEALED = 0xF9, 0xFA
OFFER, ANSWER, FINISH, DONE = 1, 2, 3, 4


def mac(key, text):
    return hmac.digest(key, text, "sha256")


def digest(text):
    return hashlib.sha256(text).digest()


def vector(width, text):
    return len(text).to_bytes(width, "big") + text


def nonce(iv, number):
    return (int.from_bytes(iv, "big") ^ number).to_bytes(12, "big")


class ClusterKey:
    def __init__(self, line):
        self.secret = bytes.fromhex(line.strip().removeprefix("spindrift-key-1:"))[:32]
        self.psk, self.mac_key, name = (
            mac(self.secret, f"spindrift {info}\x01".encode())
            for info in ("tls psk", "handshake mac", "key id"))
        self.id = name[:4]


def seal(key, iv, source_port, epoch, number, packet):
    header = struct.pack(">BBHII", SEALED, 0x40, 0xFFFF, epoch, number)
    associated = struct.pack(">HH", source_port, PORT) + header
    return header + AESGCM(key).encrypt(nonce(iv, number), packet, associated)


def unseal(key, iv, source_port, payload):
    """Raises InvalidTag for another key."""
    associated = struct.pack(">HH", source_port, PORT) + payload[:12]
    number = int.from_bytes(payload[8:12], "big")
    return AESGCM(key).decrypt(nonce(iv, number), payload[12:], associated)


def udp_payloads(capture):
    """Gives the source port and the payload of each IPv4 frame."""
    rest = capture.read_bytes()[24:]
    while rest:
        size = struct.unpack_from("I", rest, 8)[0]
        yield int.from_bytes(rest[16 + 34:16 + 36], "big"), rest[16 + 42:16 + size]
        rest = rest[16 + size:]


def check_exported_write(shell, *unit_tests):
    shell.run("env", "SPINDRIFT_TEST_EXPORT=.", *unit_tests,
              "a WRITE's capture and its packet keys are exported")
    keys = [[bytes.fromhex(word) for word in line.split()]
            for line in (shell.directory / "keys").read_text().splitlines()]

    def opened(port, payload):
        for key, iv in keys:
            try:
                return unseal(key, iv, port, payload)
            except InvalidTag:
                continue
        raise AssertionError("no key opens a sealed packet")

    packets = [opened(port, payload) for port, payload in udp_payloads(shell.directory / "lab.pcap")
               if payload[0] == SEALED]
    [write] = [packet for packet in packets if packet[0] == 0xC0 + 0x0A]
    target = map(int, (shell.directory / "target").read_text().split())
    text = b"no byte is ever wrong"
    assert write[12 + 32 + 4:].startswith(struct.pack(">QII", *target, len(text)) + text)
    assert any(b"SPINDRFT" in packet for packet in packets)


def expand(secret, label, context, size=32):
    info = struct.pack(">H", size) + vector(1, b"tls13 " + label) + vector(1, context)
    first = mac(secret, info + b"\x01")
    return (first + mac(secret, first + info + b"\x02"))[:size]


def finished(secret, transcript):
    return mac(expand(secret, b"finished", b""), digest(transcript))


def records(flight):
    while flight:
        end = 5 + int.from_bytes(flight[3:5], "big")
        yield flight[:5], flight[5:end]
        flight = flight[end:]


class TlsClient:
    """It offers only psk_dhe_ke, so a handshake that succeeds has forward secrecy."""

    def __init__(self, psk):
        self.private = X25519PrivateKey.generate()
        self.early = mac(bytes(32), psk)
        share = self.private.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
        identities = vector(2, vector(2, b"spindrift") + bytes(4))
        extensions = {43: b"\x02\x03\x04", 10: b"\0\x02\0\x1d", 45: b"\x01\x01",
                      51: vector(2, b"\0\x1d" + vector(2, share)),
                      41: identities + vector(2, vector(1, bytes(32)))}
        listed = b"".join(struct.pack(">H", kind) + vector(2, text)
                          for kind, text in extensions.items())
        choices = b"\0" + vector(2, b"\x13\x01") + vector(1, b"\0")
        hello = b"\x01" + vector(3, b"\x03\x03" + os.urandom(32) + choices + vector(2, listed))
        binder = finished(expand(self.early, b"ext binder", digest(b"")), hello[:-35])
        self.transcript = hello[:-32] + binder

    def hello(self):
        return b"\x16\x03\x01" + vector(2, self.transcript)

    def finish(self, flight):
        """Returns our Finished, and the exported bytes."""
        (_, server_hello), *rest = records(flight)
        self.transcript += server_hello
        share = server_hello.partition(b"\0\x33\0\x24\0\x1d\0\x20")[2][:32]
        secret = mac(expand(self.early, b"derived", digest(b"")),
                     self.private.exchange(X25519PublicKey.from_public_bytes(share)))
        ours, theirs = (expand(secret, side + b" hs traffic", digest(self.transcript))
                        for side in (b"c", b"s"))
        for number, (header, text) in enumerate(rest):
            self.transcript += AESGCM(expand(theirs, b"key", b"", 16)).decrypt(
                nonce(expand(theirs, b"iv", b"", 12), number), text, header)[:-1]
        assert self.transcript[-32:] == finished(theirs, self.transcript[:-36])
        header = b"\x17\x03\x03\0\x35"
        last = header + AESGCM(expand(ours, b"key", b"", 16)).encrypt(
            expand(ours, b"iv", b"", 12),
            b"\x14" + vector(3, finished(ours, self.transcript)) + b"\x16", header)
        master = mac(expand(secret, b"derived", digest(b"")), bytes(32))
        exporter = expand(master, b"exp master", digest(self.transcript))
        return last, expand(expand(exporter, b"EXPORTER-spindrift-packet-keys", digest(b"")),
                            b"exporter", digest(b""), 56)


class Peer:
    SOURCE_PORT = 0xFFF0
    EPOCH = 0x12345670

    def __init__(self, key, own, peer):
        self.key, self.peer = key, peer
        self.ends = [ipaddress.ip_address(end).packed for end in (own, peer)]
        self.sender, self.receiver = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        self.sender.bind((own, self.SOURCE_PORT))
        self.receiver.bind((own, PORT))
        self.receiver.settimeout(100)

    def signature(self, ends, body):
        gids = b"".join(bytes(10) + b"\xff\xff" + end for end in ends)
        return mac(self.key.mac_key, gids + body)[:16]

    def with_icrc(self, body):
        size = 8 + len(body) + 4
        headers = struct.pack(">BBHHHBBH4s4sHHHH", 0x45, 0xFF, 20 + size, 0, 0x4000, 0xFF, 17,
                              0xFFFF, *self.ends, self.SOURCE_PORT, PORT, size, 0xFFFF)
        masked = b"\xff" * 8 + headers + body[:4] + b"\xff" + body[5:]
        return body + struct.pack("<I", zlib.crc32(masked))

    def exchange(self, payload):
        self.sender.sendto(payload, (self.peer, PORT))
        return self.receiver.recvfrom(2000)

    def step(self, kind, responder, flight):
        """Returns the responder's id and its flight."""
        body = struct.pack(">BBH8xBBBx4sIIH2x", HANDSHAKE, 0, 0xFFFF, 1, kind, 0, self.key.id,
                           self.EPOCH, responder, len(flight)) + flight + bytes(-len(flight) % 4)
        reply = self.exchange(self.with_icrc(body + self.signature(self.ends, body)))[0][:-4]
        assert reply[-16:] == self.signature(self.ends[::-1], reply[:-16])
        opcode, its_kind, initiator, responder, size = struct.unpack_from(">B12xB6xIIH", reply)
        assert (opcode, its_kind, initiator) == (HANDSHAKE, kind + 1, self.EPOCH)
        return responder, reply[32:32 + size]


def main(key_file, own, address):
    key = ClusterKey(Path(key_file).read_text())
    peer, tls = Peer(key, own, address), TlsClient(key.psk)
    responder, flight = peer.step(OFFER, 0, tls.hello())
    last, exported = tls.finish(flight)
    peer.step(FINISH, responder, last)
    probe = struct.pack(">BBH8xH2xI24x", 0xFD, 0, 0xFFFF, 0xFFFF, 0xC0FFEE)
    payload, (_, source_port) = peer.exchange(
        seal(exported[:16], exported[16:28], peer.SOURCE_PORT, responder, 0, probe))
    assert payload[4:8] == peer.EPOCH.to_bytes(4, "big")
    assert unseal(exported[28:44], exported[44:], source_port, payload) == b"\xff" + probe[1:]
    print(json.dumps([exported[:16].hex(), exported[28:44].hex()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
