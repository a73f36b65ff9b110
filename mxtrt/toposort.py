"""Dependency order for graphs of any depth."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def toposort(roots: Iterable[T], parents: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` reach, parents first: MXNet's depth-first post-order."""
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(parents(root)))]
        while stack:
            item, pending = stack[-1]
            for parent in pending:
                if parent not in seen:
                    seen.add(parent)
                    stack.append((parent, iter(parents(parent))))
                    break
            else:
                order.append(item)
                stack.pop()
    return order
