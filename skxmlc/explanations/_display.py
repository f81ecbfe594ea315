"""Explanations as text and as HTML. Both show the same sentences."""

from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

from skxmlc._core.messages import count_of

if TYPE_CHECKING:
    from skxmlc.explanations._results import Evidence, Explanation, Step

_LONGEST_TEXT = {"text": 80, "html": 600}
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


def _heading(first: "Explanation", form: str) -> str:
    text, longest = " ".join((first.text or "").split()), _LONGEST_TEXT[form]
    text = text if len(text) <= longest else text[: longest - 3] + "..."
    return f"Row {first.row}" + (f": {text}" if text else "")


def _title(one: "Explanation") -> str:
    name = one.name if one.name == str(one.label) else f"{one.name} ({one.label})"
    return name if one.probability is None else f"{name}, probability {one.probability:.3g}"


def _verdict(one: "Explanation") -> Iterator[str]:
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


def _five_wide(probability: float) -> str:
    return f"{probability:.0e}" if 0 < probability < 0.001 else f"{probability:.3f}"


def _node(step: "Step", is_leaf: bool) -> str:
    if is_leaf:
        return step.examples[0]
    more = "; ..." if step.n_labels > len(step.examples) else ""
    return f"{count_of(step.n_labels, 'label')}: {'; '.join(step.examples)}{more}"


def _details(evidence: "Evidence") -> Iterator[tuple[str, list[str]]]:
    """Yield each kind of evidence that the source has, with its lines."""
    pushes = ("For", evidence.features_for), ("Against", evidence.features_against)
    for kind, features in pushes:
        if features:
            yield kind, [", ".join(f"{name} {amount:+.2f}" for name, amount in features)]
    for number, path in enumerate(evidence.paths, 1):
        lines = [
            f"{_five_wide(step.probability)}  {_node(step, step is path[-1])}" for step in path
        ]
        yield "Path" if len(evidence.paths) == 1 else f"Path {number}", lines
    if evidence.reasons:
        yield "Reasons", evidence.reasons
    if evidence.matched_words:
        yield "Words", [", ".join(evidence.matched_words)]
    if evidence.nearest_rows:
        shown, rest = evidence.nearest_rows[:_N_NEAREST], len(evidence.nearest_rows) - _N_NEAREST
        rows = ", ".join(f"{row} ({similarity:.2f})" for row, similarity in shown)
        yield "Nearest", [f"training rows {rows}" + (f" and {rest} more" if rest > 0 else "")]


def _by_row(explanations: Iterable["Explanation"]) -> Iterator[list["Explanation"]]:
    return (list(group) for _, group in groupby(explanations, lambda one: (one.row, one.text)))


def as_text(explanations: Iterable["Explanation"]) -> str:
    lines = []
    for group in _by_row(explanations):
        lines.append(_heading(group[0], "text"))
        for one in group:
            lines += [f"  {_title(one)}", *(f"    {sentence}" for sentence in _verdict(one))]
            for evidence in one.evidence:
                lines.append(f"    {evidence.source}: score {evidence.score:.3g}")
                for kind, parts in _details(evidence):
                    lines += [
                        f"      {'' if at else kind:9}{part}" for at, part in enumerate(parts)
                    ]
    # A user's text may hold control characters, which a terminal would obey.
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    return "\n".join(printable) or _NOTHING


def _cell(lines: list[str], tag: str = "td") -> str:
    content = "<br>".join(map(escape, lines))
    return f'<{tag} style="text-align:left;vertical-align:top">{content}</{tag}>'


def as_html(explanations: Iterable["Explanation"]) -> str:
    parts = []
    for group in _by_row(explanations):
        parts.append(f"<p>{escape(_heading(group[0], 'html'))}</p>")
        for one in group:
            verdict = escape(" ".join(_verdict(one)))
            parts.append(
                f"<details><summary><b>{escape(_title(one))}.</b> {verdict}</summary><table>"
            )
            for evidence in one.evidence:
                header = _cell([evidence.source], "th") + _cell([f"score {evidence.score:.3g}"])
                rows = [
                    header,
                    *(_cell([kind]) + _cell(lines) for kind, lines in _details(evidence)),
                ]
                parts += [f"<tr>{row}</tr>" for row in rows]
            parts.append("</table></details>")
    return f"<div>{''.join(parts) or _NOTHING}</div>"
