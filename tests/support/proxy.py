"""TCP proxies on the loopback address that silence or cut connections."""

import socket
import threading
from contextlib import suppress


class SilencingProxy:
    """Forwards to `port`. A silent connection stays open, and nothing passes through it any more."""

    def __init__(self, port: int) -> None:
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self._trigger = None
        self._is_total = False
        self.went_silent = threading.Event()

    def silence_at(self, text: bytes, *, every_connection: bool = False) -> None:
        """Go silent once a client has sent `text`, which takes a connection without TLS."""
        self._trigger, self._is_total = text, every_connection

    def __enter__(self) -> "SilencingProxy":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                silent = self.went_silent if self._is_total else threading.Event()
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._forward, args=(*ends, silent), daemon=True).start()

    def _forward(self, origin: socket.socket, destination: socket.socket, silent: threading.Event) -> None:
        with suppress(OSError):
            while (data := origin.recv(65_536)) and not silent.is_set():
                if self._trigger and self._trigger in data:
                    silent.set()
                    self.went_silent.set()
                destination.sendall(data)
            if not silent.is_set():
                destination.shutdown(socket.SHUT_WR)


class CuttingProxy(SilencingProxy):
    """Closes a client's connection when it sends `text`. The server's end stays open, as if a cable were cut."""

    def __init__(self, port: int, text: bytes, *, delivers: bool, for_good: bool = False) -> None:
        super().__init__(port)
        self._text, self._delivers, self._for_good = text, delivers, for_good

    def _forward(self, origin: socket.socket, destination: socket.socket, silent: threading.Event) -> None:
        with suppress(OSError):
            while (data := origin.recv(65_536)) and self._text not in data:
                destination.sendall(data)
            if not data:
                return destination.shutdown(socket.SHUT_WR)
            if self._for_good:
                self._listener.shutdown(socket.SHUT_RDWR)
            origin.shutdown(socket.SHUT_RDWR)
            if self._delivers:
                destination.sendall(data)
