"""A commit to several tables, on its way through Kafka."""

import polydex
from polydex.sync.kafka import outlet
from polydex.sync.kafka.relay import Relay
from tests.kafka.nodes import COLUMNS, INDEXES, contents, relayed, rows
from tests.support import fill, refused


def test_no_transaction_of_the_relay_holds_half_of_it(nodes, monkeypatch):
    db, reader = nodes.writer(), nodes.reader()
    fill(db, [], table="u", columns=COLUMNS, **INDEXES)
    relayed(db)
    relay, commit, rounds, shared = db._kafka._worker, Relay._commit, [], []

    def noting(self, claim):
        commit(self, claim)
        rounds.append([it.mark.seq for it in self._outlets.values()])

    with monkeypatch.context() as held:
        held.setattr(Relay, "_relay", lambda self, clients: False)
        monkeypatch.setattr(Relay, "_commit", noting)
        monkeypatch.setattr(outlet, "_ROUND_BYTES", 3000)
        for n in range(12):  # One table's backlog takes many rounds, and the other's would fit in one.
            db.put("t", {"id": -1, "text": "x" * 2000})
            position = db.write("t", [{"put": {"id": n, "v": 0}}, {"table": "u", "put": {"id": n, "v": 0}}])["position"]
            shared.append(int(position.partition("-")[2]))
    relay.wake()
    relayed(db)

    assert len(rounds) > 3
    assert not [seq for marks in rounds for seq in shared if min(marks) < seq <= max(marks)]
    for node in (db, reader):
        assert contents(node, position) == contents(node, position, "u") == rows(range(12))
    places = [(reader.cells.table(name).id, b"") for name in "tu"]
    with refused("read_only", "several tables", polydex.Forbidden):
        reader.cells.get_rows(places)
