"""A table's stream: the events that its commits leave in the change log, which keeps them for the retention."""

from polydex.model import timestamps, wire
from polydex.model.errors import Conflict, NotFound, invalid, shown
from polydex.model.requests import Json, StreamRequest
from polydex.store import keyspace
from polydex.store.batch import Batch
from polydex.store.catalog import TableState
from polydex.store.store import Store

_PAGE_BYTES = 4 * 2**20


def read(store: Store, table_id: int, request: StreamRequest) -> Json:
    table, stats, _ = state = store.state(table_id)
    if not table.stream_start:
        raise NotFound("no_stream", f"table {table.name!r} has no stream; give it the option 'stream'")
    store.sync(stats.seq)
    stream, epoch = table.stream_start.seq, store.epoch
    if request.token is None:
        since = max(request.since or 0, _cutoff(state))
        seq, index = _last_before(store, state, _floor(store, state), since) + 1, 0
    elif request.since is not None:
        raise invalid("give 'token' or 'since', not both")
    else:
        seq, index = _place(request.token, epoch, stream, stats.seq)
    commits, more = store.read_log(table_id, seq - 1, stats.seq, _PAGE_BYTES) if request.limit else ([], True)
    # Looked at after the log, which is trimmed only once the floor has moved.
    overtaken = seq <= _floor(store, state)
    if request.token is not None and (overtaken or (commits and commits[0][1].time < _cutoff(state))):
        raise _trimmed("the changes that follow this token are older than the stream's retention")
    found: list[Json] = []
    for at, commit in commits:
        events, first = commit.events if commit.epoch == epoch else [], index if at == seq else 0
        taken = events[first : first + request.limit - len(found)]
        place = {"position": store.position(at), "time": commit.time, "origin": commit.origin}
        found += [place | {"index": n} | wire.loads(it, keep_digits=False) for n, it in enumerate(taken, first)]
        if first + len(taken) < len(events):
            seq, index, more = at, first + len(taken), True
            break
        seq, index = at + 1, 0
    return {"records": found, "next_token": f"{epoch}-{stream}-{seq}-{index}", "more": more and seq <= stats.seq}


def release(store: Store, state: TableState) -> int:
    """Lets go of the commits that are past the retention, and tells up to which sequence the log may be trimmed."""
    floor = _floor(store, state)
    expired = _last_before(store, state, floor, _cutoff(state))
    if expired > floor:
        batch = Batch(state.table.id)
        batch.put(keyspace.stream_floor(state.table.id), expired.to_bytes(8))
        store.apply(batch)
    return expired


def _place(token: str, epoch: int, stream: int, head: int) -> tuple[int, int]:
    parts = token.split("-")
    numbers = [int(part) for part in parts if part.isascii() and part.isdigit() and len(part) < 19]
    if len(numbers) == len(parts) == 4:
        if numbers[:2] != [epoch, stream]:
            raise _trimmed("the token is from another stream, or from before this node became the writer")
        if stream < numbers[2] <= head + 1:
            return numbers[2], numbers[3]
    raise invalid(f"{shown(token)} is not a token of this stream")


def _trimmed(message: str) -> Conflict:
    return Conflict("stream_trimmed", message)


def _cutoff(state: TableState) -> int:
    assert state.table.spec.stream
    return timestamps.now() - state.table.spec.stream.retention_seconds * 1_000_000


def _floor(store: Store, state: TableState) -> int:
    """The stream has every commit after this sequence."""
    assert state.table.stream_start
    (saved,) = store.latest([keyspace.stream_floor(state.table.id)])
    return max(int.from_bytes(saved or b""), state.table.stream_start.seq)


def _last_before(store: Store, state: TableState, after: int, time: int) -> int:
    """The last commit above `after` that is older than `time`, by bisection; or `after` if there is none."""
    low, high, probe = after, state.stats.seq, after  # The first commit is tried first, as it mostly settles it.
    while low < high:
        commits, _ = store.read_log(state.table.id, probe, high, 0)
        if commits and commits[0][1].time < time:
            low = commits[0][0]
        else:
            high = probe
        probe = (low + high) // 2
    return low
