"""Measures of a ranking, and their targets."""

import math
from collections.abc import Mapping, Sequence


def ndcg(found: Sequence[str], gains: Mapping[str, int]) -> float:
    """The normalised discounted cumulative gain of the first 10 rows, out of 100."""

    def discounted(values: Sequence[int]) -> float:
        return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(values[:10], 1))

    return 100 * discounted([gains.get(key, 0) for key in found]) / discounted(sorted(gains.values(), reverse=True))


def target(label: str, value: float, least: float) -> None:
    print(f"  {label:<58}{value:>12,.2f}     target at least {least:.2f}: {'met' if value >= least else 'MISSED'}")
