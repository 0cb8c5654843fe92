"""The order in which classes or domains arrive."""

from engine.errors import UsageError, unknown
from engine.seeding import random_stream


def in_order(names: list[str], order: str | list[int | str], seed: int, kind: str) -> list[int]:
    """Return the positions in `names` as the option `order` arranges them.

    `kind` is what they are the names of, for messages.
    """
    labels = list(range(len(names)))
    if isinstance(order, str):
        shuffled = random_stream(seed, "order").permutation(labels).tolist()
        return shuffled if order == "shuffle" else labels
    by_name = {name: label for label, name in enumerate(names)}
    numbered = all(isinstance(entry, int) for entry in order) and not all(map(str.isdigit, names))
    index = {str(label): label for label in labels} if numbered else by_name
    for entry in map(str, order):
        if entry not in index:
            raise UsageError(unknown(f"{kind} in order", entry, index))
    first = [index[str(entry)] for entry in order]
    if len(set(first)) < len(first):
        raise UsageError(f"order = {order} names a {kind} twice. List each {kind} once.")
    return first + sorted(set(labels) - set(first))
