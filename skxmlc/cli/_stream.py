"""`predict --stream`: keep a model loaded, and answer each line as it arrives."""

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.messages import warn
from skxmlc.adapter import Source
from skxmlc.cli._exclusions import read_excluded
from skxmlc.cli._labels import named_by_flag
from skxmlc.cli._logs import recommends
from skxmlc.cli._model_files import read_options_of
from skxmlc.cli._outputs import records_of, tell
from skxmlc.labels import LabelSets, Ranking, is_collection, preview_names
from skxmlc.meta import BCAPredictor

_SETTINGS = {"k", "exclude", "min_proba"}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"The line is not valid JSON: it holds {name}.")


def _record_of(line: bytes | str, encoding: str | None, takes_texts: bool) -> dict[str, Any]:
    """A line is a JSON object if it starts like one, and else a text."""
    text = (line if isinstance(line, str) else line.decode(encoding or "utf-8-sig")).strip()
    if takes_texts and not text.startswith("{"):
        return {"text": text}
    try:
        record = json.loads(text, parse_constant=_refuse_constant)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"The line is not valid JSON: {error}.") from None
    if not isinstance(record, dict):
        raise ValueError("The line must be a JSON object.")
    return record


def _text_of(record: dict[str, Any], columns: list[Any]) -> list[str]:
    """Take the key "text", or else join the columns that the training file's texts came from."""
    keys = ["text"] if "text" in record else [key for key in columns if key in record]
    if wrong := [key for key in keys if not isinstance(record[key], str | None)]:
        raise ValueError(f"{wrong[0]!r} must be a string, but is {record[wrong[0]]!r:.40}.")
    if not keys:
        wanted = " or ".join(map(repr, dict.fromkeys(["text", *columns])))
        raise ValueError(f"The record needs a string under {wanted}, and has {list(record)}.")
    return [" ".join(filter(None, map(record.get, keys)))]


def _features_of(record: dict[str, Any], n_features: int) -> Any:
    features = record.get("features")
    if isinstance(features, list):
        return np.array([features], float)
    if not isinstance(features, dict):
        raise ValueError("The record needs 'features': a list, or numbers by their column from 0.")
    places = np.zeros(len(features), int), np.array(list(features), int)
    return sp.csr_array((np.array(list(features.values()), float), places), (1, n_features))


def _items_of(record: dict[str, Any]) -> LabelSets:
    if not isinstance(items := record.get("items"), list):
        raise ValueError("The record needs 'items': a list of the ids of the user's items.")
    return LabelSets([items])


def _decider(args: Namespace, estimator: Any) -> Callable[..., Ranking]:
    """Return what decides for one row. BCA needs a whole batch, so its greedy stream stands in."""
    if not isinstance(estimator, BCAPredictor):
        return estimator.predict_ranking
    tell(args, "The rule bca runs as a stream: each answer allows for the earlier ones.")
    stream = estimator.make_stream()
    return lambda X, k, **limits: stream.predict(estimator.predict_candidates(X), k, **limits)


def serve(args: Namespace, model: Any) -> None:
    """Write one JSON answer for each line of the input, and an error for a bad one."""
    if args.output not in (None, "-") or args.format not in (None, "jsonl"):
        raise ValueError("--stream writes JSON Lines to standard output, so drop -o and --format.")
    source, options = Source(model), read_options_of(model)
    estimator, decide = source.estimator, _decider(args, source.estimator)
    n_features = None if source.transformers else getattr(estimator, "n_features_in_", None)
    columns = args.text_column or options.get("text_column") or []
    takes_texts = not (n_features or recommends(model))
    read: Any = partial(_features_of, n_features=n_features) if n_features else _items_of
    read = partial(_text_of, columns=columns) if takes_texts else read
    barred = read_excluded(args, 0, estimator.label_vocabulary_).for_rule
    names = named_by_flag(args, estimator.label_vocabulary_) if args.vocabulary else None

    content = ["text", *columns] if takes_texts else ["features" if n_features else "items"]
    known = {*_SETTINGS, *content, args.id_column or "id"}

    def answer(record: dict[str, Any]) -> dict[str, Any]:
        X = read(record)
        if unused := [key for key in record if key not in known]:
            warn(f"These keys mean nothing here, and are ignored: {preview_names(unused)}.")
        if not is_collection(own := record.get("exclude", [])):
            raise ValueError("'exclude' must be a list of labels.")
        exclude = [*(() if barred is None else barred), *own] or None
        k, min_proba = record.get("k", args.k or "auto"), record.get("min_proba", args.min_proba)
        ranking = decide(source.inputs(X), k, exclude=exclude, min_proba=min_proba)
        ranking.classes = names or ranking.vocabulary
        return next(records_of(ranking, None))

    stdin: Any = nullcontext(getattr(sys.stdin, "buffer", sys.stdin))
    with stdin if args.data == "-" else open(args.data, "rb") as lines:
        for row, line in enumerate(lines, 1):
            told: dict[str, Any] = {"row": row}
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    record = _record_of(line, args.encoding, takes_texts)
                    told |= {"id": record[key]} if (key := args.id_column or "id") in record else {}
                    told |= answer(record) | {"row": row}
                except (ValueError, TypeError, OverflowError) as error:
                    told["error"] = str(error)
            told |= {"warnings": [str(one.message) for one in caught]} if caught else {}
            print(json.dumps(told, ensure_ascii=False), flush=True)
