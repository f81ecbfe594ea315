"""The commands and their flags."""

import argparse
import codecs
from typing import Any, NoReturn

from skxmlc import __version__

RULES = ("top-k", "reweight", "bca", "frank-wolfe")
_DATA = (
    "texts with labels (CSV, TSV, JSON Lines, fastText) or features with labels; - is standard "
    "input"
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # A new flag would break an abbreviation.

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"skxmlc: error: {message} (see '{self.prog} --help')\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {text!r}") from None


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading data").add_argument
    add(
        "--input-format",
        choices=("auto", "table", "xmlc", "libsvm"),
        default="auto",
        help="default: from the content",
    )
    add("--text-column", action="append", metavar="NAME", help="repeat it to join several")
    add("--label-column", metavar="NAME", help="default: one named like 'labels' or 'tags'")
    add("--label-separator", metavar="TEXT", help="default: whichever of , ; | occurs")
    add(
        "--delimiter",
        type=lambda text: text.replace("\\t", "\t"),
        metavar="CHAR",
        help="default: the header's",
    )
    add(
        "--vocabulary",
        metavar="FILE",
        help="every label's id and name, and any synonyms and parents",
    )
    add("--encoding", type=_encoding, metavar="NAME", help="default: UTF-8, UTF-16 or Windows-1252")


def _add_rule(command: argparse.ArgumentParser, rules: tuple[str, ...] = ()) -> None:
    add = command.add_argument_group("choosing labels").add_argument
    add("-k", "--k", type=_positive, default=5, help="labels a row (default: 5)")
    if rules:
        add(
            "--rule",
            choices=rules,
            default="bca",
            help="bca, the default, needs whole batches; the others take single rows",
        )
    add(
        "--utility",
        default="macro_f1",
        metavar="NAME",
        help="what bca and frank-wolfe maximise (default: macro_f1)",
    )
    add(
        "--macro-weight",
        type=float,
        default=1.0,
        metavar="W",
        help="from 0, precision alone, to 1, the utility alone (default)",
    )
    add(
        "--weighting",
        default="propensity",
        metavar="NAME",
        help="for reweight (default: propensity)",
    )
    add("--seed", type=int, default=0, help="default: 0")
    add("--classes", metavar="FILE", help="every label's name, one a line, in column order")


def _add_training(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("training").add_argument
    add("--trees", type=_positive, default=1, metavar="N", help="default: 1")
    add("--no-calibration", action="store_true", help="use the tree's own probabilities")
    add("--jobs", type=_positive, default=-1, metavar="N", help="threads (default: all cores)")


def _add_labels_output(command: argparse.ArgumentParser) -> None:
    command.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    command.add_argument(
        "--format", choices=("tsv", "csv", "jsonl"), help="default: the output's ending, or tsv"
    )


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="skxmlc", description="Choose k labels out of very many, the rare ones too."
    )
    parser.add_argument("--version", action="version", version=f"skxmlc {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, *, reads: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + "."
        )
        command.add_argument("--json", action="store_true", help="print JSON, for scripts")
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        if reads:
            _add_reading(command)
        return command

    train = add_command("train", "train a model and save it")
    train.add_argument("data", metavar="DATA", help=_DATA)
    train.add_argument("--model", required=True, metavar="FILE", help="where to save it")
    _add_rule(train, RULES)
    _add_training(train)

    predict = add_command("predict", "label new rows with a saved model")
    predict.add_argument(
        "data",
        metavar="DATA",
        nargs="?",
        default="-",
        help="as for train, or one text a line (default: standard input)",
    )
    _add_labels_output(predict)
    evaluate = add_command("evaluate", "measure a saved model on labelled rows")
    evaluate.add_argument("data", metavar="DATA", help=_DATA)
    for command in predict, evaluate:
        command.add_argument(
            "--model",
            required=True,
            metavar="FILE",
            help="a pickle: load only files that you trust",
        )
        command.add_argument(
            "-k", "--k", type=_positive, default=None, help="default: the model's own"
        )

    compare = add_command("compare", "train once and compare every rule")
    compare.add_argument("train", metavar="TRAIN", help=_DATA)
    compare.add_argument("test", metavar="TEST", help="rows to measure on, in the same format")
    compare.add_argument(
        "--plot", metavar="FILE", help="draw the trade-off curve (needs the plot extra)"
    )
    _add_rule(compare)
    _add_training(compare)

    rerank = add_command("rerank", "choose labels from another system's scores")
    rerank.add_argument("scores", metavar="SCORES", help="a score matrix: text, .npz or .npy")
    rerank.add_argument(
        "--train", metavar="DATA", help="the system's training data, for label names and counts"
    )
    rerank.add_argument(
        "--held-out", nargs=2, metavar=("SCORES", "DATA"),
        help="scores and labels of rows it never saw: to calibrate, and for frank-wolfe",
    )  # fmt: skip
    _add_rule(rerank, RULES)
    _add_labels_output(rerank)

    stats = add_command("stats", "describe the long tail of a data set")
    stats.add_argument("data", metavar="DATA", help=_DATA)

    demo = add_command("demo", "compare the rules on generated data", reads=False)
    demo.set_defaults(
        k=5, utility="macro_f1", macro_weight=1.0, weighting="propensity", seed=0, trees=1,
        no_calibration=False, jobs=-1, plot=None,
    )  # fmt: skip
    return parser
