"""A TCP proxy on the loopback address that adds latency, and counts round trips, connections and bytes."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress


class LatencyProxy:
    """Forwards to `port`, and holds bytes back for half of `seconds` in each direction. Bandwidth is not limited.

    A round trip is counted each time that a server starts to answer what its client sent, so a pipeline is one.
    """

    def __init__(self, port: int, seconds: float) -> None:
        self._target, self._delay = port, seconds / 2
        self._open = 0
        self.reset()

    def __enter__(self) -> "LatencyProxy":
        listening: Future[int] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listening),), daemon=True)
        self._thread.start()
        self.port = listening.result(timeout=30)
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    def reset(self) -> None:
        self.round_trips = self.connections = self.peak_connections = 0
        self.bytes_to_server = self.bytes_to_clients = 0

    async def _serve(self, listening: Future[int]) -> None:
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        listening.set_result(server.sockets[0].getsockname()[1])
        await self._stopped.wait()
        server.close()

    async def _connect(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self.connections += 1
        self._open += 1
        self.peak_connections = max(self.peak_connections, self._open)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
        asked = asyncio.Event()
        # The proxy may be stopped while the last bytes are still held back.
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._forward(from_client, to_server, asked, is_client=True),
                self._forward(from_server, to_client, asked, is_client=False),
            )

    async def _forward(
        self, origin: asyncio.StreamReader, destination: asyncio.StreamWriter, asked: asyncio.Event, *, is_client: bool
    ) -> None:
        held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        sender = asyncio.create_task(self._send(held, destination))
        with suppress(ConnectionError):
            while data := await origin.read(65_536):
                if is_client:
                    self.bytes_to_server += len(data)
                    asked.set()
                else:
                    self.bytes_to_clients += len(data)
                    if asked.is_set():
                        asked.clear()
                        self.round_trips += 1
                held.put_nowait((self._loop.time() + self._delay, data))
        if is_client:
            self._open -= 1
        held.put_nowait((0, b""))
        await sender

    async def _send(self, held: asyncio.Queue[tuple[float, bytes]], destination: asyncio.StreamWriter) -> None:
        try:
            while True:
                due, data = await held.get()
                await asyncio.sleep(due - self._loop.time())
                if not data or destination.is_closing():
                    return
                destination.write(data)
        finally:
            destination.close()
