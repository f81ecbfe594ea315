"""Write sample files in the current folder, to try skxmlc out.

train.csv and test.csv are the catalogue of an imaginary agricultural library, and labels.tsv is its
vocabulary. Each title is generated from a few crops and topics, and its subjects are pairs of them,
such as "apple pests". own.csv and new.csv hold readers' questions, on the same subjects.
"""

from itertools import product
from pathlib import Path

import numpy as np

from skxmlc.datasets import dump_table

CROPS_BY_FAMILY = {
    "cereal": ["wheat", "maize", "rice", "barley", "oat", "millet"],
    "orchard": ["apple", "pear", "cherry", "plum", "peach", "quince"],
    "vegetable": ["potato", "tomato", "onion", "carrot", "cabbage", "leek"],
    "plantation": ["coffee", "cocoa", "banana", "tea", "rubber", "vanilla"],
    "legume": ["soy", "bean", "pea", "lentil", "peanut", "lupin"],
}
WORDS_BY_TOPIC = {
    "pests": ["pests", "aphids", "beetles", "insecticides", "damage"],
    "trade": ["trade", "exports", "tariffs", "prices", "costs"],
    "diseases": ["diseases", "blight", "mildew", "damage", "resistance"],
    "breeding": ["breeding", "hybrids", "genes", "resistance", "yields"],
    "irrigation": ["irrigation", "drought", "sprinklers", "water", "yields"],
    "harvest": ["harvest", "picking", "ripeness", "machinery", "losses"],
    "storage": ["storage", "cooling", "warehouses", "losses", "costs"],
    "history": ["history", "origins", "traditions", "archives", "machinery"],
}
KINDS = ["a survey", "a handbook", "field trials", "a review", "new findings", "an annual report"]
LAY_WORDS = ["bugs", "selling", "rot", "seeds", "watering", "gathering", "keeping", "the past"]
QUESTIONS = [
    "Where can I read on {} for my {}?",
    "Who knows about {} and {}?",
    "Any tips on {}, for {}?",
]
CROPS = [crop for group in zip(*CROPS_BY_FAMILY.values(), strict=True) for crop in group]
FAMILY = {crop: family for family, crops in CROPS_BY_FAMILY.items() for crop in crops}
IDS = {pair: f"s{number}" for number, pair in enumerate(product(CROPS, WORDS_BY_TOPIC), 1)}
rng = np.random.RandomState(0)


def draw(options, most):
    """Draw a few of the options. The first are far likelier, which gives the labels a long tail."""
    weights = np.arange(1, len(options) + 1) ** -1.2
    return rng.choice(options, rng.randint(1, most + 1), False, weights / weights.sum()).tolist()


def listing(words):
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def make_record():
    crops, topics = draw(CROPS, 2), draw(list(WORDS_BY_TOPIC), 3)
    # As in a real catalogue, a title may be vague, and a fitting subject may be missing.
    about = listing(rng.choice(WORDS_BY_TOPIC[topic]) for topic in topics)
    where = listing(crop if rng.rand() < 0.85 else FAMILY[crop] for crop in crops)
    title = f"{about} in {where} crops: {rng.choice(KINDS)}".capitalize()
    subjects = [IDS[pair] for pair in product(crops, topics)]
    return title, subjects[:1] + [subject for subject in subjects[1:] if rng.rand() < 0.9]


def make_question():
    """A reader often has another word for a topic than the catalogue has."""
    crops, topics = draw(CROPS, 2), draw(list(WORDS_BY_TOPIC), 2)
    lay = dict(zip(WORDS_BY_TOPIC, LAY_WORDS, strict=True))
    about = listing(rng.choice([lay[t], rng.choice(WORDS_BY_TOPIC[t])]) for t in topics)
    where = listing(crop if rng.rand() < 0.85 else FAMILY[crop] for crop in crops)
    return rng.choice(QUESTIONS).format(about, where), [
        IDS[pair] for pair in product(crops, topics)
    ]


for name, n_rows in ("train.csv", 1500), ("test.csv", 500):
    dump_table(*zip(*(make_record() for _ in range(n_rows)), strict=True), name)
questions = list(dict(make_question() for _ in range(800)).items())  # No question comes twice.
for name, rows in ("own.csv", questions[:400]), ("new.csv", questions[400:600]):
    dump_table(*zip(*rows, strict=True), name)
lines = [f"{label}\t{crop} {topic}\n" for (crop, topic), label in IDS.items()]
Path("labels.tsv").write_text("id\tname\n" + "".join(lines))
print("Wrote train.csv, test.csv, own.csv, new.csv and labels.tsv. All of it is generated.")
