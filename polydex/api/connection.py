"""uvicorn's HTTP connection, with a limit on a request's head. Without one, a stranger could fill the memory."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from polydex.model import limits


class Connection(HttpToolsProtocol):
    _held = 0
    """Bytes received since the parser last finished a head, or passed on some of a body."""

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > limits.HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"over the limit of {limits.HEAD_BYTES:,} bytes in a request's URL and headers")

    def on_headers_complete(self) -> None:
        self._held = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)
