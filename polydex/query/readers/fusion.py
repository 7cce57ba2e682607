"""Reciprocal rank fusion, which ranks each part of an `rrf` by itself, and then scores a row by its ranks."""

from collections.abc import Callable
from dataclasses import replace

from polydex.model.conditions import knn, tree
from polydex.model.conditions.tree import EVERYTHING, Condition
from polydex.model.types.values import Row
from polydex.searchindex import Search


def fused(search: Search, best: Callable[[Search, int], list[bytes]], key_of: Callable[[Row], bytes]) -> Search:
    """The search with its fusions worked out. `best` gives the keys of a search's first rows by score.

    A part ranks only the rows that meet the whole condition, so that a filter beside the fusion leaves no gaps.
    """

    def resolved(condition: Condition) -> Condition:
        if type(condition) is not tree.Fusion:
            if isinstance(condition, tree.Joined):
                return replace(condition, parts=tuple(map(resolved, condition.parts)))
            return condition
        ranks = []
        for number, (part, weight) in enumerate(zip(condition.parts, condition.weights, strict=True), 1):
            keys = best(search.narrow(part).scored_by(part), condition.window)
            scores = {key: weight / (condition.k + rank) for rank, key in enumerate(keys, 1)}
            ranks.append(tree.Chosen(knn.NEARNESS, key_of, scores, f"part {number} of the rrf"))
        return tree.And((tree.Rescored((tree.Or(condition.parts),), constant=0.0), tree.Or((*ranks, EVERYTHING))))

    return search.scored_by(resolved(search.where))
