"""What `explain` returns, and how that is shown as text and as HTML."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from html import escape
from itertools import groupby
from typing import Any

from skxmlc._core.messages import count_of, printable
from skxmlc.tree import Step

_LONGEST_IN_TEXT, _LONGEST_IN_HTML = 80, 600
_N_NEAREST = 3
_NOTHING = "There is no label to explain."
_WHY_NOT = {
    "review": "it is among the next best, and is kept for review",
    "excluded": "it is excluded",
    "retired": "the vocabulary has retired it",
    "below_min_proba": "its probability is below min_proba",
    "not_a_candidate": "it was not among the candidates",
    "outranked": "the row's budget went to other labels",
    "declined": "it failed a threshold, gained nothing or was at its cap",
}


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
        return json.loads(json.dumps(asdict(self), default=float), parse_constant=lambda _: None)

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


def _by_row(explanations: Iterable[Explanation], longest: int) -> Iterator[tuple[str, Any]]:
    """Yield each row's heading, with at most `longest` characters of its text, and its labels."""
    for (row, text), group in groupby(explanations, lambda one: (one.row, one.text)):
        text = " ".join((text or "").split())
        text = text if len(text) <= longest else text[: longest - 3] + "..."
        yield f"Row {row}" + (f": {text}" if text else ""), group


def _title(one: Explanation) -> str:
    name = one.name if one.name == str(one.label) else f"{one.name} ({one.label})"
    return name if one.probability is None else f"{name}, probability {one.probability:.3g}"


def _verdict(one: Explanation) -> Iterator[str]:
    place = one.rank_by_probability
    if one.rank is None:
        by_probability = f" By probability it is in place {place}." if place else ""
        yield f"Not chosen: {_WHY_NOT[one.status]}.{by_probability}"
    elif one.moved is None:
        yield f"Chosen in place {one.rank}, only to fill the row."
    elif one.moved:
        move = f"{'up' if one.moved > 0 else 'down'} {count_of(abs(one.moved), 'place')}"
        yield f"Chosen in place {one.rank}. The rule moved it {move}, from place {place}."
    else:
        yield f"Chosen in place {one.rank}, which is its place by probability."
    if one.overtaken_by:
        yield f"The rule preferred less probable labels: {'; '.join(one.overtaken_by)}."


def _node(step: Step, is_leaf: bool) -> str:
    chance = format(step.probability, ".0e" if 0 < step.probability < 0.001 else ".3f")
    if is_leaf:
        return f"{chance}  {step.examples[0]}"
    more = "; ..." if step.n_labels > len(step.examples) else ""
    return f"{chance}  {count_of(step.n_labels, 'label')}: {'; '.join(step.examples)}{more}"


def _details(evidence: Evidence) -> Iterator[tuple[str, list[str]]]:
    """Yield each kind of evidence that the source has, with its lines."""
    pushes = ("For", evidence.features_for), ("Against", evidence.features_against)
    for kind, features in pushes:
        if features:
            yield kind, [", ".join(f"{name} {amount:+.2f}" for name, amount in features)]
    for number, path in enumerate(evidence.paths, 1):
        lines = [_node(step, step is path[-1]) for step in path]
        yield "Path" if len(evidence.paths) == 1 else f"Path {number}", lines
    if evidence.reasons:
        yield "Reasons", evidence.reasons
    if evidence.matched_words:
        yield "Words", [", ".join(evidence.matched_words)]
    if evidence.nearest_rows:
        shown, rest = evidence.nearest_rows[:_N_NEAREST], len(evidence.nearest_rows) - _N_NEAREST
        rows = ", ".join(f"{row} ({similarity:.2f})" for row, similarity in shown)
        yield "Nearest", [f"training rows {rows}" + (f" and {rest} more" if rest > 0 else "")]


def as_text(explanations: Iterable[Explanation]) -> str:
    lines = []
    for heading, group in _by_row(explanations, _LONGEST_IN_TEXT):
        lines.append(heading)
        for one in group:
            lines += [f"  {_title(one)}", *(f"    {sentence}" for sentence in _verdict(one))]
            for evidence in one.evidence:
                lines.append(f"    {evidence.source}: score {evidence.score:.3g}")
                for kind, parts in _details(evidence):
                    lines += [
                        f"      {'' if at else kind:9}{part}" for at, part in enumerate(parts)
                    ]
    return "\n".join(map(printable, lines)) or _NOTHING


def _table_row(tag: str, kind: str, lines: list[str]) -> str:
    style, content = 'style="text-align:left;vertical-align:top"', "<br>".join(map(escape, lines))
    return f"<tr><{tag} {style}>{escape(kind)}</{tag}><td {style}>{content}</td></tr>"


def as_html(explanations: Iterable[Explanation]) -> str:
    parts = []
    for heading, group in _by_row(explanations, _LONGEST_IN_HTML):
        parts.append(f"<p>{escape(heading)}</p>")
        for one in group:
            title, verdict = escape(_title(one)), escape(" ".join(_verdict(one)))
            parts.append(f"<details><summary><b>{title}.</b> {verdict}</summary><table>")
            for evidence in one.evidence:
                parts.append(_table_row("th", evidence.source, [f"score {evidence.score:.3g}"]))
                parts += [_table_row("td", kind, lines) for kind, lines in _details(evidence)]
            parts.append("</table></details>")
    return f"<div>{''.join(parts) or _NOTHING}</div>"
