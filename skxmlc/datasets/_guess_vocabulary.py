"""Guess how a file lists labels: where its table starts, and what each column holds."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from skxmlc.datasets._cells import as_flag
from skxmlc.datasets._columns import Columns, as_text, is_empty, is_unnamed, tidy
from skxmlc.datasets._description import VocabularyDescription, listed
from skxmlc.datasets._guess_format import (
    DELIMITERS,
    Start,
    find_start,
    first_lines,
    refuse_other_format,
    settle_start,
)
from skxmlc.datasets._guess_roles import LABEL_NAMES, TEXT_NAMES
from skxmlc.datasets._looks import CODED, look_of, mean_length, mean_words, unused_text
from skxmlc.datasets._looks import share_distinct as distinct
from skxmlc.datasets._readers import File
from skxmlc.datasets._streams import caution, fault, suffix_of
from skxmlc.labels import preview_names

# A column has the first role whose pattern fits its name's words. Earlier patterns are preferred.
_ROLES = {
    "row number": [r"(row|line|record)( id| number| no)?|index|level 0"],
    "figure": [r"(.+ )?(count|frequency|freq|weight|level|depth|rank|year|size)|(n|num)( .+)?"],
    "replaced_by": [r"(.+ )?(replaced by|superseded by|successors?|replacement|use instead)( .+)?"],
    "retired": [r"(.+ )?(deprecated|obsolete|retired|inactive)", r"(.+ )?status", r"(is )?active"],
    "parent": [r"(parents?|broader)( ids?| uris?| codes?)?", r".*\b(parents?|broader)\b.*|is a"],
    "other link": [r".*\b(narrower|child|children|related|match|replaces|scheme)\b.*"],
    "synonym": [r".*\b(synonyms?|alias|aliases|(alt|alternat\w+|hidden) ?(label|name|term)s?)"],
    "id": ["id", "uri|iri", "label id", "identifier", "code", r".+ (id|uri|iri|code)|notation"],
    "name": [
        "name", r"pref(erred)? ?(label|name|term)", "label name", "title", "term", "label",
        r".+ (name|title|label|term)",
    ],
}  # fmt: skip
_ABOUT_LABELS = ("id", "name", "synonym", "parent", "retired", "replaced_by")
_MAY_BE_NAMES = re.compile("text|description|subject|topic|concept|keyword|tag|heading|descriptor")
_IN_A_LANGUAGE = re.compile(r"(.*(?:label|name|term)s?) (?!id$|uri$|iri$)([a-z]{2,3}(?: \w+)?)")
_RETIRED = re.compile(
    "deprecated|obsolete|retired|inactive|withdrawn|deleted|superseded|replaced|merged|removed"
)
_IN_USE = re.compile("active|current|live|valid|approved|accepted|published|ok|new|in use")
# Lines of programs' formats: brackets, tags, statements, fields, bullets and indented outlines.
_SYNTAX = re.compile(
    r"\s*([][{}],?|\[Term\]|---|[-*] .*|</?\w[^<>]*>.*</\w.*|[{\[]\s*[\"'].*|\".*\"\s*:.*|.* [.;{]"
    r"|\w+ = .*|=\w{3}  .*|[a-z_]+:( .*)?|\w+\(.*\)[.;]?)\s*"
)
_LONGEST_NAME = 80  # Cells of several words that are longer than this on average are texts.


def _set(key: str) -> str:
    return f"({key}, or --vocabulary-as {key}=...)"


def _words(name: Any) -> tuple[str, str | None]:
    """Return the words of a name such as skos:prefLabel@en, and its language."""
    last = re.sub(r"^\w+://.*[/#]|^\w+:", "", str(name).strip())
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", last))).lower()
    found = _IN_A_LANGUAGE.fullmatch(words)
    return (found[1], found[2]) if found else (words, None)


def _role_of(name: Any) -> tuple[str | None, int]:
    """Return the role that a column's name tells, and its rank among such names."""
    if is_unnamed(str(name)):
        return "row number", 0
    words, language = _words(name)
    for role, patterns in _ROLES.items():
        for rank, pattern in enumerate(patterns):
            if re.fullmatch(pattern, words):
                return role, len(patterns) if language else rank
    return None, 0


def _is_training_table(keys: set[str]) -> bool:
    """Tell rows from a vocabulary, which may have titles and keywords beside its ids."""
    has_both = bool(keys & set(TEXT_NAMES) and keys & (set(LABEL_NAMES) - {"label", "tag"}))
    has_ids = any(_role_of(key)[0] == "id" or key in ("label", "tag") for key in keys)
    return has_both and bool(keys & {"text", "labels"} or not has_ids)


def _header_strength(row: Sequence[Any], given: set[str], is_table: bool) -> int:
    """Return 2 for a row that names the ids and more, and 1 if it may be a header."""
    keys = [tidy(cell) for cell in row]
    roles = [_role_of(cell)[0] if len(str(cell)) < 100 else None for cell in row]
    if not row or re.search("[\t,;|]", keys[0]) or (look_of(row[:1]) in CODED and not roles[0]):
        return 0
    has_ids = "id" in roles or not {"label", "tag"}.isdisjoint(keys)
    if has_ids and len(set(roles) & set(_ABOUT_LABELS)) > 1:
        return 2
    if len(row) == 1 and not is_table:
        return int(keys[0] in given)
    sure = {"name", "labels", "tags", "preferred label", "preflabel", "pref_label", *given}
    return int(has_ids or not sure.isdisjoint(keys) or _is_training_table(set(keys)))


def _check_list(file: File, start: Start) -> None:
    """Refuse or doubt lines without tabs that were not meant as one label each."""
    lines = [line for line in first_lines(file.text) if line.strip()]
    syntax = [line for line in lines if _SYNTAX.fullmatch(line)]
    as_list = f"If each line is a label, give the format as lines {_set('format')}."
    refuse_other_format(file.source, file.text, as_list, 3 * len(syntax) > len(lines) and syntax[0])
    if any("\t" in line for line in lines):
        return
    advice = f"Start the file with a header such as id,name. {as_list}"
    if suffix_of(file.source) == ".csv" and all(re.search("[,;]", line) for line in lines):
        raise fault(file.source, start.at + 1, f"found no header. {advice}")
    has_codes = look_of([line.split()[0] for line in lines]) in CODED and look_of(lines) == "words"
    if len(lines) > 1 and (start.delimiter or has_codes or any(s[0] == " " for s in lines)):
        caution(file.source, None, f"its lines seem to have parts, but each is one id. {advice}")


def guess_vocabulary_format(file: File) -> None:
    """Settle all that reading the columns of a vocabulary needs, once its container is known."""
    description = file.description
    description.settle(skip_empty_rows=True)
    if description.format not in (None, "delimited", "workbook"):
        return
    named = [*listed(description.id_column), *listed(description.name_column)]
    given = {tidy(one) for one in named if not str(one).isdecimal()}
    is_table = description.format is not None or suffix_of(file.source) in (".csv", ".tsv")
    start = find_start(file, partial(_header_strength, given=given, is_table=is_table), 0)
    has_header = bool(start.strength if description.header is None else description.header)
    if not has_header:
        if description.format is None and description.delimiter is None:
            if description.header is None or not start.delimiter:
                _check_list(file, start)
                start = find_start(file, lambda _: 0, 0, DELIMITERS[0])
            if not re.search('["\t]', file.text) and start.delimiter in ("\t", False):
                description.format = "lines"
        start = start._replace(at=next((at for at, row in enumerate(start.rows) if any(row)), 0))
        first, below = start.rows[start.at], start.rows[start.at + 1 :]
        has_name = len(first) > 1 and any(_role_of(cell)[0] in _ABOUT_LABELS for cell in first)
        stands_out = len(below) > 1 and start.n_unlike > 0
        if (
            description.header is None
            and (stands_out or has_name)
            and look_of(first[:1]) == "words"
        ):
            doubt = f"this line looks like a header, but {first[0]!r:.60} is read as a label's id."
            caution(file.source, start.at + 1, f"{doubt} Say if it is one {_set('header')}.")
    description.settle(format="delimited")
    settle_start(file, start, has_header)


def _by_role(columns: Columns, header: bool, taken: list[int]) -> dict[Any, list[int]]:
    """Return the filled columns that each role's names fit, the best first."""
    roles = {
        at: _role_of(columns.names[at]) if header else (None, 0) for at in columns.others(taken)
    }
    found: dict[Any, list[int]] = {role: [] for role in (*_ROLES, None)}
    for at in sorted(roles, key=lambda at: roles[at][1]):
        found[roles[at][0]] += [at] if not all(map(is_empty, columns.cells[at])) else []
    return found


def _guess_id(columns: Columns, by_role: dict[Any, list[int]], header: bool) -> int:
    """Return the column of ids. A row number is taken only if nothing else can be."""
    keys, named, unknown = columns.keys, by_role["id"], by_role[None]
    first = next(iter(columns.others(by_role["row number"])), 0)
    tags = [at for at in by_role["name"] + unknown if keys[at] in ("label", "tag")]
    plain = [at for at in named if _role_of(columns.names[at])[1] < 5 or at == first]
    unique = [at for at in columns.others([]) if distinct(columns.sample(at)) == 1]
    looks = {at: look_of(columns.sample(at)) for at in columns.others([])}
    if tags and not plain and (not named or set(by_role["name"]) - set(tags)):
        chosen, rivals = tags[0], [at for at in unknown if not named and looks[at] in CODED]
    elif named:
        chosen = next(at for at in (*plain, *named, named[0]) if at in unique or at in plain[:1]
                      or not set(named) & set(unique))  # fmt: skip
        is_weak = looks[chosen] == "numbers" or _role_of(columns.names[chosen])[1] == 5
        rivals = named if is_weak else []
    else:
        fits = [at for at in sorted(unknown + by_role["name"]) if at == first] + by_role["name"]
        chosen = next(iter(fits + unknown), 0)
        rivals = [at for at in unknown if looks[at] in CODED and looks[chosen] == "words"]
        if looks[chosen] == "numbers" and (header or len(unknown) > 2):
            rivals = unknown + by_role["name"]
        rivals += by_role["row number"] if first else []
    if rivals := [at for at in rivals if at != chosen and at in unique]:
        doubt = f"the ids are read from {columns.show([chosen])}, and not {columns.show(rivals)}."
        columns.caution(None, f"{doubt} If that is wrong, name their column {_set('id_column')}.")
    return chosen


def _guess_names(
    columns: Columns, by_role: dict[Any, list[int]], description: VocabularyDescription
) -> list[int]:
    """Return the column of names, and then those of the same names in other languages."""
    named, language = by_role["name"], description.language
    languages = {at: tag for at in named if (tag := _words(columns.names[at])[1])}
    if language is not None:
        if not (asked := [at for at in languages if languages[at] == _words(language)[0]]):
            raise columns.fault(
                None, f"there is no column label_{language} among {columns.show()}."
            )
        return list(dict.fromkeys([*asked, *languages]))
    if named:
        return list(dict.fromkeys([named[0], *languages]))
    unknown = [at for at in by_role[None] if look_of(columns.sample(at)) in ("words", "codes")]
    if description.header is False:
        return [1] if 1 in by_role[None] and look_of(columns.sample(1)) != "numbers" else []
    unknown = [at for at in unknown if distinct(columns.sample(at)) > 0.5]
    likely = [at for at in unknown if _MAY_BE_NAMES.fullmatch(_words(columns.names[at])[0])]
    names = (likely or unknown)[:1]
    if names and (len(likely) != 1 or mean_length(columns.sample(names[0])) > _LONGEST_NAME):
        doubt = f"the names are read from {columns.show(names)}."
        columns.caution(None, f"{doubt} If that is wrong, name their column {_set('name_column')}.")
    return names


def _guess_retired_values(columns: Columns, at: int) -> list[str]:
    """Return the cells of a column such as "obsolete" or "status" that retire a label."""
    rank, retired, unknown = _role_of(columns.names[at])[1], [], []
    for value in sorted({as_text(cell).strip() for cell in columns.cells[at]} - {""}):
        flag, word = as_flag(value), value.lower()
        if flag is not None and rank != 1:
            retired += [value] * (flag == (rank == 0))
        elif _RETIRED.fullmatch(word) or (rank == 0 and not _IN_USE.fullmatch(word)):
            retired.append(value)
            unknown += [value] * (not _RETIRED.fullmatch(word))
        elif not _IN_USE.fullmatch(word):
            unknown.append(value)
    if unknown:
        meaning = "retired" if rank == 0 else "in use"
        doubt = (
            f"labels with {preview_names(unknown)} under {columns.show([at])} count as {meaning}."
        )
        columns.caution(None, f"{doubt} Name the values that retire one {_set('retired_values')}.")
    return retired


def _check_is_vocabulary(columns: Columns, description: VocabularyDescription) -> None:
    """Refuse training rows and JSON of another shape, and doubt ids that look like texts."""
    is_known = any(_role_of(name)[0] in ("id", "name") for name in columns.names)
    is_other = description.format == "jsonl" and (not is_known or "@id" in columns.names)
    if is_other or _is_training_table(set(columns.keys)):
        kind = "not those of a vocabulary" if is_other else "those of training rows"
        advice = "A vocabulary has a line for each label, with columns such as id and name."
        raise columns.fault(None, f"the columns {columns.show()} are {kind}. {advice}")
    first, has_more = columns.sample(0), len(columns.keys) > 1 and columns.sample(1)
    is_long = has_more or mean_length(first) > _LONGEST_NAME
    if description.header is False and mean_words(first) >= 3 and is_long:
        doubt = "its lines start with texts, as training rows do, but each is read as a label's id."
        columns.caution(None, f"{doubt} If that is right, say so {_set('id_column')}.")


def guess_vocabulary_roles(columns: Columns, description: VocabularyDescription) -> None:
    """Settle what each column holds."""
    header = description.header is not False and description.format != "lines"
    roles = {role: getattr(description, f"{role}_column") for role in _ABOUT_LABELS}
    taken = [at for given in roles.values() for at in columns.find(given)]
    if roles["id"] in (None, False):
        _check_is_vocabulary(columns, description)
        taken.append(_guess_id(columns, _by_role(columns, header, taken), header))
        description.id_column = columns.refer(taken[-1:])[0]
    by_role = _by_role(columns, header, taken)
    by_role["name"] = _guess_names(columns, by_role, description) if roles["name"] is None else []
    for role in _ABOUT_LABELS[1:]:
        if roles[role] is None:
            is_single = role not in ("name", "synonym")
            found = columns.refer(chosen := by_role[role][: 1 if is_single else None])
            setattr(
                description, f"{role}_column", found[0] if found and is_single else found or False
            )
            taken += chosen
    for at in columns.find(description.retired_column):
        if description.retired_values is None:
            description.retired_values = _guess_retired_values(columns, at)
    spare = [at for at in by_role["retired"] + by_role["replaced_by"] if at not in taken]
    if roles["name"] is None and (unused := sorted({*unused_text(columns, taken), *spare})):
        names = columns.find(description.name_column) or columns.find(description.id_column)
        doubt = f"the names are read from {columns.show(names)}, and {columns.show(unused)} is left"
        columns.caution(None, f"{doubt} out. To settle it, name them {_set('name_column')}.")
    # Annif keeps a retired subject's place, with its URI and no name.
    is_annifs = not header or any(_words(name)[1] for name in columns.names)
    ids = columns.sample(columns.find(description.id_column)[0])
    description.settle(
        retire_unnamed=is_annifs and look_of(ids) == "uris" and bool(description.name_column)
    )
