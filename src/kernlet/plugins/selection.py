"""Chooses among the functions of an API or a server."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from kernlet.errors import NotFoundError, suggest

Names = str | Iterable[str]


def matching(wanted: Names, known: Collection[str], what: str) -> set[str]:
    """The known names that some names or `*` patterns stand for. One that fits none is a slip."""
    found: set[str] = set()
    for pattern in [wanted] if isinstance(wanted, str) else wanted:
        folded = pattern.casefold()
        fits = (
            [pattern]
            if pattern in known
            else [n for n in known if fnmatchcase(n.casefold(), folded)]
        )
        if not fits:
            raise NotFoundError(f"There is no {what} '{pattern}'.{suggest(pattern, known)}")
        found.update(fits)
    return found


def chosen(known: Collection[str], wanted: Names | None, exclude: Names, what: str) -> set[str]:
    """`None` wants all."""
    kept = set(known) if wanted is None else matching(wanted, known, what)
    return kept - matching(exclude, known, what)


def check_fixed(fixed: Iterable[str], matched: Collection[str], parameters: Iterable[str]) -> None:
    """A misspelt name would leave the parameter that was meant open to the model."""
    for name in fixed:
        if name not in matched:
            hint = suggest(name, dict.fromkeys(other for other in parameters if other != name))
            raise NotFoundError(f"There is no parameter '{name}' to fix.{hint}")
