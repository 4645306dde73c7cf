"""A bare grpcio server in its own process: the limit that a worker is measured against."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

_UNLIMITED = [("grpc.max_receive_message_length", -1)]


@contextmanager
def echo_channel(reply_bytes: int) -> Iterator[grpc.Channel]:
    """`/echo/Unary` and `/echo/Stream` answer any request with `reply_bytes` bytes."""
    command = [sys.executable, __file__, str(reply_bytes)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline())
            with grpc.insecure_channel(f"127.0.0.1:{port}", _UNLIMITED) as channel:
                yield channel
        finally:
            process.terminate()


async def _serve(reply: bytes) -> None:
    bytes(16 << 20)  # Keeps the heap from being trimmed after each request, as the worker does.

    async def unary(request, context):
        return reply

    async def stream(requests, context):
        while await context.read() is not grpc.aio.EOF:
            await context.write(reply)

    handlers = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
    }
    service = grpc.method_handlers_generic_handler("echo", handlers)
    server = grpc.aio.server(handlers=[service], options=_UNLIMITED)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve(bytes(int(sys.argv[1]))))
