"""A ProxyCommand that takes everything at once, and passes it on slowly: `narrow_relay.py BITS_PER_SECOND HOST`."""

import os
import queue
import socket
import sys
import threading
import time

PIECE = 4096


def main(bits_per_second, host):
    far, waiting = socket.create_connection((host, 22)), queue.SimpleQueue()

    def take():
        while piece := os.read(0, PIECE):
            waiting.put(piece)
        os._exit(0)

    def pass_on():
        while piece := waiting.get():
            time.sleep(8 * len(piece) / bits_per_second)
            far.sendall(piece)

    for work in (take, pass_on):
        threading.Thread(target=work, daemon=True).start()
    while answer := far.recv(1 << 16):
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
