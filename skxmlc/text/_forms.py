"""The ways in which a label may be written in a text."""

import re
from typing import Any

from skxmlc.labels import LabelVocabulary

_QUALIFIER = re.compile(r"[(<\[]([^()<>\[\]]*)[)>\]]")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_NOT_PLAIN = re.compile(r"[(<\[\uff08]|[a-z][A-Z]")

Form = tuple[str, str]  # The words that a text should hold, and those that only qualify them.


def _name_from_id(label: Any) -> str:
    """A number says nothing of a label, and of a URI only the end does."""
    if not isinstance(label, str) or label.isdecimal():
        return ""
    return re.split("[/#]", label.rstrip("/"))[-1] if "://" in label else label


def _forms_of_name(name: str) -> list[Form]:
    if not _NOT_PLAIN.search(name):
        return [(name, "")]
    name = name.replace("\uff08", "(").replace("\uff09", ")")  # The brackets of East Asian scripts.
    main, qualifiers = _QUALIFIER.sub(" ", name).strip() or name, _QUALIFIER.findall(name)
    return [(spelt, " ".join(qualifiers)) for spelt in (main, _CAMEL_HUMP.sub(" ", main))]


def forms_of(vocabulary: LabelVocabulary) -> list[list[Form]]:
    """Return the forms of each label's name and synonyms. Every label has at least one."""
    forms = []
    for label, name, synonyms in zip(
        vocabulary, vocabulary.names, vocabulary.synonyms, strict=True
    ):
        found = _forms_of_name(_name_from_id(label) if name == str(label) else name)
        for synonym in synonyms:
            found += _forms_of_name(synonym)
        forms.append(found if len(found) == 1 else list(dict.fromkeys(found)))
    return forms
