"""What an explanation holds."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from skxmlc.explanations._display import as_html, as_text
from skxmlc.plt import Step


@dataclass(frozen=True)
class Evidence:
    """What one source of scores says about a row and a label. What it cannot tell is empty.

    Attributes
    ----------
    source : str
        The source's name in a stack, or else its class. A stack inside a stack gives "outer/inner".
    score : float
        The source's own score, before any calibration or stacking.
    paths : list of list of Step
        For each tree, the nodes from its root to the label. The score is the trees' mean.
    features_for, features_against : list of (str, float)
        The features that raised and lowered the margins most, summed along the path and averaged
        over the trees.
    matched_words : list of str
        The words of the text that matched the label's name.
    nearest_rows : list of (int, float)
        The most similar training rows that have the label, with their similarity.
    reasons : list of str
        Anything else that the source tells, in its own words.
    """

    source: str
    score: float
    paths: list[list[Step]] = field(default_factory=list, repr=False)
    features_for: list[tuple[str, float]] = field(default_factory=list)
    features_against: list[tuple[str, float]] = field(default_factory=list)
    matched_words: list[str] = field(default_factory=list)
    nearest_rows: list[tuple[int, float]] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why one row was or was not given one label. Print it, or show it in a notebook.

    Attributes
    ----------
    row : int
        The row's position in ``X``.
    text : str or None
        The row itself, if it is a text.
    label, name
        The label's id, and what it is called.
    probability : float or None
        Its probability; None if the model has only margins.
    status : str
        "chosen"; or why not: "review" (it is kept for a person to check), "retired", "excluded",
        "below_min_proba", "not_a_candidate" (too improbable for the rule to consider), "outranked"
        (the row's budget went to other labels) or "declined" (the row had room, but the label
        failed a threshold, gained nothing or was at its cap).
    rank : int or None
        Its place in the decision, from 1; None if it was not chosen.
    rank_by_probability : int or None
        Its place by probability among the labels that are not excluded; None if it is excluded, or
        if the model gives it no score.
    moved : int or None
        How many places the rule moved a chosen label up; negative if down.
    overtaken_by : list of str
        The names of the less probable labels that the rule put before it.
    evidence : list of Evidence
        What each source says.
    """

    row: int
    text: str | None
    label: Any
    name: str
    probability: float | None
    status: str
    rank: int | None
    rank_by_probability: int | None
    moved: int | None
    overtaken_by: list[str]
    evidence: list[Evidence]

    def to_dict(self) -> dict[str, Any]:
        """Return plain dicts and lists that JSON can hold. An infinite number becomes None."""
        return _plain(asdict(self))

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        return as_html([self])


class Explanations(list[Explanation]):
    """The list that :func:`explain` returns, by row. It prints, and shows in a notebook."""

    def to_list(self) -> list[dict[str, Any]]:
        """Return :meth:`Explanation.to_dict` of each."""
        return [explanation.to_dict() for explanation in self]

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Explanations(found) if isinstance(key, slice) else found

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
