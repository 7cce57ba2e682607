"""Larger socket reads for kafka-python, which has no setting for them.

It reads 4 KB at a time, and gives up the GIL for each read. Beside a busy thread it then waits 5 ms to have it back,
which limits a consumer to under 1 MB a second.
"""

import ssl
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

_READ_BYTES = 2**20


def _receive(transport: Any) -> tuple[bytes, Exception | None]:
    chunks = []
    try:
        while chunk := transport._sock.recv(_READ_BYTES):
            chunks.append(chunk)
        failure = KafkaConnectionError("socket disconnected")
    except (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        failure = None
    except Exception as error:
        failure = KafkaConnectionError(error)
    return b"".join(chunks), failure


def enlarge_reads() -> None:
    """It applies to every client in the process, and has no effect on a version that reads in another way."""
    KafkaTCPTransport._sock_recv = KafkaSSLTransport._sock_recv = _receive
