"""Time load_vocabulary on generated SKOS and OBO files, against the parser alone.

Run: python benchmarks/vocabularies.py [--megabytes 100] [--formats ttl nt rdf obo]

The parser's own time is that of going through its statements or frames and keeping nothing, on one
thread. The RDF parser is timed as it comes, and without its checks of IRIs. All are CPU times.
"""

import argparse
import io
import random
import tempfile
import time
from collections import deque
from pathlib import Path

import fastobo
import pyoxigraph

from skxmlc.datasets import load_vocabulary

PREFIXES = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix dct: <http://purl.org/dc/terms/> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix ex: <http://example.org/subjects/> .
"""
RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("aeiouklmnprst", k=RANDOM.randint(4, 10))) for _ in range(20_000)]


def words(n: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=n))


def concept(n: int) -> str:
    """Return a concept with about the statements that one of a library's thesaurus has."""
    names = ", ".join(f'"{words(2)}"@{language}' for language in ("en", "fi", "sv"))
    others = ", ".join(f'"{words(2)}"@{language}' for language in ("en", "fi"))
    gone = f"owl:deprecated true ; dct:isReplacedBy ex:c{n - 1} ;" * (n % 50 == 49)
    return (
        f"ex:c{n} a skos:Concept ; {gone}\n  skos:prefLabel {names} ;\n  skos:altLabel {others} ;\n"
        f"  skos:broader ex:c{n // 8} ;\n  skos:related ex:c{n // 3}, ex:c{n // 2} ;\n"
        f"  skos:closeMatch <http://example.org/other/{n}> ;\n  skos:inScheme ex: ;\n"
        f'  dct:modified "2020-01-01" ;\n  skos:scopeNote "{words(12)}"@en .\n'
    )


def term(n: int) -> str:
    gone = f"is_obsolete: true\nreplaced_by: EX:{n - 1:07}\n" * (n % 50 == 49)
    return (
        f'\n[Term]\nid: EX:{n:07}\nname: {words(3)}\nnamespace: all\ndef: "{words(20)}" [REF:{n}]\n'
        f'synonym: "{words(3)}" EXACT []\nsynonym: "{words(2)}" RELATED [REF:{n}]\nxref: OT:{n}\n'
        f"is_a: EX:{n // 8:07} ! {words(3)}\n{gone}"
    )


def generate(suffix: str, n_labels: int) -> bytes:
    if suffix == "obo":
        return ("format-version: 1.2\n" + "".join(map(term, range(n_labels)))).encode()
    turtle = (PREFIXES + "".join(map(concept, range(n_labels)))).encode()
    if suffix == "ttl":
        return turtle
    statements = pyoxigraph.parse(turtle, pyoxigraph.RdfFormat.TURTLE, lenient=True)
    prefixes = {"skos": "http://www.w3.org/2004/02/skos/core#", "dct": "http://purl.org/dc/terms/"}
    form = pyoxigraph.RdfFormat.from_extension(suffix)
    return pyoxigraph.serialize(statements, format=form, prefixes=prefixes)


def parse(path: Path, lenient: bool) -> None:
    if path.suffix == ".obo":
        deque(fastobo.iter(io.BytesIO(path.read_bytes()), threads=1), 0)
    else:
        deque(pyoxigraph.parse(path=path, lenient=lenient), 0)


def seconds(function, *arguments, **options) -> float:
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--formats", nargs="+", default=["ttl", "nt", "rdf", "obo"])
    args = parser.parse_args()
    print("| Format | Labels | Parser | Without checks | load_vocabulary | Ratios |")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in args.formats:
            n_labels = int(1e9 * args.megabytes / len(generate(suffix, 1000)))
            path = Path(folder, f"vocabulary.{suffix}")
            path.write_bytes(generate(suffix, n_labels))
            default = seconds(parse, path, False)
            lenient = default if suffix == "obo" else seconds(parse, path, True)
            ours = seconds(load_vocabulary, path, language="en")
            times = " | ".join(f"{one:.2f} s" for one in (default, lenient, ours))
            ratios = f"{ours / default:.2f}; {ours / lenient:.2f}"
            print(f"| {suffix} | {n_labels:,} | {times} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
