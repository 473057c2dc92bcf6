"""Runs in a new network namespace: brings loopback up, and joins a listener outside to a port inside."""

import fcntl
import socket
import struct
import sys
import threading
from contextlib import suppress

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def join(outside, port):
    with outside, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as inside:
        for each in (outside, inside):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=copy, args=[inside, outside], daemon=True)
        back.start()
        copy(outside, inside)
        back.join()


def accept(listener, port):
    while True:
        threading.Thread(target=join, args=[listener.accept()[0], port], daemon=True).start()


if __name__ == "__main__":
    descriptor, port = map(int, sys.argv[1:])
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    threading.Thread(target=accept, args=[socket.socket(fileno=descriptor), port], daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
