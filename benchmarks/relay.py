"""A slow line for a kernel without netem: `relay.py SECONDS HOST...` prints a loopback port for each host's SSH."""

import asyncio
import contextlib
import functools
import sys

DELAY = float(sys.argv[1]) / 2


async def carry(reader, writer):
    with contextlib.suppress(OSError):
        while content := await reader.read(1 << 18):
            asyncio.get_running_loop().call_later(DELAY, writer.write, content)
    await asyncio.sleep(DELAY)
    writer.close()


async def relay(host, near_reader, near_writer):
    await asyncio.sleep(2 * DELAY)  # the TCP handshake
    far_reader, far_writer = await asyncio.open_connection(host, 22)
    await asyncio.gather(carry(near_reader, far_writer), carry(far_reader, near_writer))


async def main():
    servers = [await asyncio.start_server(functools.partial(relay, host), "127.0.0.1", 0) for host in sys.argv[2:]]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
