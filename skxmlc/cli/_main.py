"""The commands with their flags, and `main`, which turns a user's mistake into one line.

Each flag is defined once, and a command lists those that it takes.
"""

import argparse
import codecs
import gc
import io
import math
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any, NoReturn

from skxmlc import __version__
from skxmlc._core.messages import printable

RULES = ("top-k", "reweight", "bca", "frank-wolfe")
Flag = tuple[list[str], dict[str, Any]]


def _kind(expected: str, read: Callable[[str], Any], is_valid: Callable[[Any], Any]) -> Any:
    """Return an argparse type that says what it `expected` of a value that it refuses."""

    def convert(text: str) -> Any:
        with suppress(ValueError, LookupError):
            if is_valid(value := read(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return convert


def _spans(text: str) -> list[range]:
    ends = [[_POSITIVE(end) for end in part.split("-", 1)] for part in text.split(",")]
    return [range(pair[0], pair[-1] + 1) for pair in ends]


def _constants(text: str) -> Any:
    return text if text in ("default", "wikipedia", "amazon") else (*map(float, text.split(",")),)


def unescaped(text: str) -> str:
    return text.replace("\\t", "\t").replace("\\n", "\n")


_POSITIVE = _kind("a positive whole number", int, lambda n: n > 0)
_COUNT = _kind("a whole number", int, lambda n: n >= 0)
_BUDGETS = _kind("numbers such as 1,3,5", lambda text: [*map(_POSITIVE, text.split(","))], bool)
_SPANS = _kind("ranges that do not end before they start", _spans, all)
_PROBABILITY = _kind("a number from 0 to 1", float, lambda p: 0 <= p <= 1)
_SHARE = _kind("a number between 0 and 1", float, lambda p: 0 < p < 1)
_ENCODING = _kind("a known encoding", lambda text: codecs.lookup(text).name, bool)
_CONSTANTS = _kind(
    "default, wikipedia, amazon or two positive numbers A,B",
    _constants,
    lambda two: isinstance(two, str) or (len(two) == 2 and all(0 < x < math.inf for x in two)),
)


def _flag(usage: str, help: str, **options: Any) -> Flag:
    """Define a flag as its usage shows it: "-o --output FILE", "--switch" or "DATA"."""
    names = [word for word in usage.split() if word[0] == "-"]
    values = usage.split()[len(names) :]
    if len(values) > 1:
        options |= {"metavar": tuple(values), "nargs": len(values)}
    elif values:
        options["metavar"] = values[0]
    elif not options.keys() & {"action", "choices"}:
        options["action"] = "store_true"
    return names or [usage.lower()], options | {"help": help}


_EITHER = argparse.BooleanOptionalAction
_DESCRIBED = "what `describe` printed, or one setting of it; repeatable"
# fmt: off
_READING = "reading data (a column is a name, or a position from 1; a model remembers these)", [
    _flag("--input-format", "default: from the content", default="auto",
          choices=("auto", "table", "log", "xmlc", "libsvm", "matrix", "arff")),
    _flag("--text-column NAME", "holds the text; repeat to join several", action="append"),
    _flag("--label-column NAME", "holds the labels; repeat for several", action="append"),
    _flag("--id-column NAME", "identifies a document; predict writes it out"),
    _flag("--label-separator TEXT", "default: whichever of , ; | and the line break occurs",
          type=unescaped),
    _flag("--delimiter CHAR", "between cells (default: detected)", type=unescaped),
    _flag("--header", "whether the table has a header (default: detected)", action=_EITHER),
    _flag("--merge-rows", "whether a document has a row for each of its labels", action=_EITHER),
    _flag("--sheet NAME", "a workbook's sheet (default: the first visible one)"),
    _flag("--labels FILE", "the labels of a matrix; for ARFF, Mulan's XML file or MEKA's number"),
    _flag("--vocabulary FILE", "every label's id and name: a table, a list, SKOS, OWL or OBO"),
    _flag("--language TAG", "the language of the vocabulary's names, such as en"),
    _flag("--drop-unknown", "drop labels that it lacks", default=None),
    _flag("--read-as FILE|KEY=VALUE", f"how to read the data: {_DESCRIBED}", action="append"),
    _flag("--vocabulary-as FILE|KEY=VALUE", "the same for the vocabulary", action="append"),
    _flag("--encoding NAME", "default: UTF-8, UTF-16 or Windows-1252", type=_ENCODING),
]
_LOGS = "reading a log of users and items, which trains a recommender", [
    *(_flag(f"--{role}-column NAME", f"default: one named like '{role}'")
      for role in ("user", "item", "time", "rating")),
    _flag("--min-rating R", "leave out the lines with a lower rating", type=float),
    _flag("--weights", "default: all items weigh the same", choices=("rating", "repeats")),
]
_CLASSES = _flag("--classes FILE", "every label's name, one per line, in column order")
_CHOOSING = "choosing labels", [
    _flag("-k --k K", "labels per row (default: 5)", type=_POSITIVE, default=5),
    _flag("--utility NAME", "what bca and frank-wolfe maximise (default: macro_f1)",
          default="macro_f1"),
    _flag("--macro-weight W", "0 maximises only precision, and 1 only the utility (default: 0.9)",
          type=float, default=0.9),
    _flag("--weighting NAME", "how --rule reweight weighs the labels (default: propensity)",
          default="propensity"),
    _flag("--at-most", "leave out the labels that gain nothing"),
    _flag("--seed SEED", "seeds all random choices (default: 0)", type=int, default=0,
          dest="random_state"),
    _CLASSES,
]
_RULE = _flag("--rule", "bca decides for a whole file, and the others for each row (default: "
              "frank-wolfe in train, but top-k for a log with times; bca in rerank)",
              choices=RULES)
_REVIEW = _flag("--review N", "how many labels a row gets for review, after its accepted ones "
                "(default: the model's, or 3)", type=_COUNT, dest="n_review")
_PROMISE = "promising a precision", [
    _flag("--precision P", "in place of a rule, accept up to k labels a row of which this share "
          "is right, such as 0.8", type=_SHARE),
    _flag("--confidence C", "the least chance that the promise is true (default: 0.9)",
          type=_SHARE),
    _REVIEW,
]
_LIMITS = [
    _flag("--min-proba P", "give no label of lower probability, even if a row then has fewer than "
          "k (default: the model's, which is 0.02 for frank-wolfe on texts)", type=_PROBABILITY),
    _flag("--max-per-label N", "give no label to more than N rows of a file, by the rule bca",
          type=_POSITIVE),
]
_CONSTRAINTS = "limiting labels", [
    _flag("--exclude FILE", "labels that no row gets, one id per line or as a vocabulary; or a "
          "filter file, with a row and a label number on each line, both from 0"),
    *_LIMITS,
]
_TRUST = _flag("--trust-pickle", "open a model even if it is a pickle, which runs code")
_TRAINING = "training", [
    _flag("--trees N", "trees to average (default: 1)", type=_POSITIVE, default=1, dest="n_trees"),
    _flag("--base FILE", "a saved model of texts to build on; it is not changed"),
    _flag("--encoder MODEL", "also read texts by meaning, with a sentence-transformers model's "
          "name or folder"),
    _flag("--plain-tree", "a calibrated tree in place of the tagger or the stack"),
    _flag("--no-calibration", "use the plain tree's own probabilities"),
    _flag("--jobs N", "threads (default: all cores)", type=_POSITIVE, default=-1, dest="n_jobs"),
    _TRUST,
]
_WRITING = "writing labels", [
    _flag("-o --output FILE", "where to write the labels, or scores if it ends in .npz (default: "
          "standard output)"),
    _flag("--format", "default: the output's ending, or tsv",
          choices=("tsv", "csv", "jsonl", "json")),
]
_LABELLED = "texts or features with labels, or a log of users and items; - is standard input"
_DATA = _flag("DATA", _LABELLED)
_NEW_ROWS = _flag("DATA", "as for train, or one text per line (default: standard input)",
                  nargs="?", default="-")
_MODEL = _flag("--model FILE", "a saved model", required=True)
_OWN_K = _flag("-k --k K", "labels per row (default: the model's)", type=_POSITIVE)
_TRAIN = _flag("--train DATA", "the scoring system's training data, for label names and counts")
_HISTORY = _flag("--history LOG", "for a recommender: the users' earlier items, from which it must "
                 "find those of DATA")
_PROPENSITY = _flag("--propensity A,B", "the constants for PSP: two numbers, wikipedia or amazon "
                    "(default: 0.55,1.5)", type=_CONSTANTS, default="default")
_ONE_OF = "the system to measure"

# Each command's function, its summary, and its flags and groups of flags.
COMMANDS: dict[str, tuple[str, str, list[Any]]] = {
    "train": ("_train:train", "train a model and save it", [
        _DATA, _flag("--model FILE", "where to save it, such as tagger.skxmlc", required=True),
        _RULE, *_LIMITS, _CHOOSING, _PROMISE, _TRAINING,
    ]),
    "update": ("_train:update", "give a saved model new rows, new labels or a new edition", [
        _flag("DATA", "new rows with their labels; not needed with --vocabulary", nargs="?"),
        _flag("-o --output FILE", "where to save the model (default: replace --model)"),
        _flag("--new-edition", "--vocabulary is a whole edition: retire the labels that it "
              "retires or lacks"),
        _MODEL, _TRUST, _CLASSES,
    ]),
    "tune": ("_train:tune", "promise a precision for a saved model", [
        _flag("DATA", "rows with their labels that the model was not trained on"),
        _flag("-o --output FILE", "where to save the model (default: replace --model, if that has "
              "a promise)"),
        _MODEL, _TRUST, _OWN_K, _HISTORY, _PROMISE,
    ]),
    "predict": ("_predict:predict", "label new rows with a saved model", [
        _flag("--stream", "answer each line at once, with a line of JSON"),
        _NEW_ROWS, _MODEL, _TRUST, _OWN_K, _REVIEW, _WRITING, _CONSTRAINTS,
    ]),
    "explain": ("_predict:explain", "tell why rows get their labels, or why not others", [
        _flag("--row N", "the rows to explain, from 1, such as 3 or 1,5-8 (default: all)",
              type=_SPANS, action="extend"),
        _flag("--label LABEL", "an id or name to explain, chosen or not; repeatable (default: the "
              "chosen labels)", action="append"),
        _flag("--features N", "how many features to list for a label, and against it (default: 5)",
              type=_POSITIVE, default=5),
        _NEW_ROWS, _MODEL, _TRUST, _OWN_K, _CONSTRAINTS,
    ]),
    "evaluate": ("_evaluate:evaluate", "measure a saved model, or another system's scores", [
        (_ONE_OF, [_flag("--model FILE", "a saved model"),
                   _flag("--scores FILE", "a score matrix: text, .npz or .npy")]),
        _flag("-k --k K", "one or several, such as 1,3,5 (default: the model's own, and 1,3,5 for "
              "scores)", type=_BUDGETS, action="extend"),
        _flag("--by-label FILE", "write a line for each label, at the largest k, to a .tsv, .csv "
              "or .jsonl file"),
        _DATA, _TRUST, _TRAIN, _HISTORY, _CLASSES, _PROPENSITY, _CONSTRAINTS,
    ]),
    "compare": ("_evaluate:compare", "train once and compare every rule", [
        _flag("TRAIN", _LABELLED), _flag("TEST", "rows to measure on, in the same format"),
        _flag("--plot FILE", "draw the trade-off curve (needs the plot extra)"),
        _flag("--test-labels FILE", "as --labels, for TEST"),
        _PROPENSITY, _CHOOSING, _CONSTRAINTS, _TRAINING,
    ]),
    "rerank": ("_predict:rerank", "choose labels from another system's scores", [
        _flag("SCORES", "a score matrix: text, .npz or .npy"),
        _flag("--held-out SCORES DATA", "scores and labels of rows that the system never saw, to "
              "calibrate and tune on"),
        _flag("--blend SCORES HELD_OUT_SCORES", "another system's scores for the same rows and "
              "the same held-out rows; repeatable", action="append", default=[]),
        _TRAIN, _RULE, _CHOOSING, _PROMISE, _CONSTRAINTS, _WRITING,
    ]),
    "stats": ("_inputs:stats", "describe the long tail of a data set", [_DATA]),
    "describe": ("_inputs:describe", "print how a table, a log or a vocabulary is read, as JSON", [
        _flag("DATA", "not needed with --vocabulary", nargs="?"),
        _flag("--no-labels", "read DATA as predict does"),
    ]),
    "compile": ("_compile:compile_kernels", "compile all code, so that no later run waits", []),
    "demo": ("_evaluate:demo", "compare the rules on generated data", []),
}
# fmt: on
_ALWAYS = [_flag("--json", "print JSON, for scripts"), _flag("-q --quiet", "show no progress")]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # A new flag would break an abbreviation.

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"skxmlc: error: {message} (see '{self.prog} --help')\n")


def _add(parser: Any, entries: list[Any]) -> None:
    """Add flags, and groups of them under their titles."""
    for head, body in entries:
        if head == _ONE_OF:
            _add(parser.add_mutually_exclusive_group(required=True), body)
        elif isinstance(head, str):
            _add(parser.add_argument_group(head), body)
        else:
            parser.add_argument(*head, **body)


def make_parser() -> argparse.ArgumentParser:
    purpose = "Choose k labels out of very many, the rare ones too."
    parser = _Parser(prog="skxmlc", description=purpose)
    parser.add_argument("--version", action="version", version=f"skxmlc {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary, flags) in COMMANDS.items():
        sentence = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=sentence)
        _add(command, _ALWAYS + flags + ([_READING, _LOGS] if flags else []))
    return parser


def _say(kind: str, message: Any) -> None:
    print(f"skxmlc: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def _import_command(name: str, owns_process: bool) -> Callable[[argparse.Namespace], None]:
    """Import a command's function. That is slow, and --help does not need it.

    Modules live until the exit, so a program hides them from the garbage collector, whose passes
    over them would take a quarter of a short command's time.
    """
    if owns_process:
        gc.disable()
    run = resolve_name(f"skxmlc.cli.{COMMANDS[name][0]}")
    if owns_process:
        gc.freeze()
        gc.enable()
    return run


def main(argv: list[str] | None = None) -> int:
    """Return the exit status: 0, 1 for bad input, 2 for bad usage, 130 for Ctrl-C."""
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A redirected one has the locale's encoding.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        run = _import_command(args.command, owns_process=argv is None)
        with warnings.catch_warnings():
            say_once = cache(partial(_say, "warning"))  # A command may fit several rules.
            warnings.showwarning = lambda message, *_, **__: say_once(str(message))
            run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("stopped", "interrupted; no output file was changed.")
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except (ValueError, ImportError, MemoryError) as error:
        _say("error", str(error) or "out of memory.")
        return 1
    return 0
