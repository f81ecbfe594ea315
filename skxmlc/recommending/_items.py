"""The sources that look at an item itself: its popularity, trend, name and factors."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import draw_seed
from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES
from skxmlc._core.messages import count_of
from skxmlc._core.pairs import Pairs, pairs_of
from skxmlc._core.parallel import one_blas_thread, run_on_threads
from skxmlc._core.saving import check_saved_array
from skxmlc._core.select import top_k
from skxmlc._core.sparse import as_csr, blocks, look_up, look_up_padded, make_csr, row_ids, rows_of
from skxmlc.labels import Constraints, LabelVocabulary, Log, ones_like, parents_of
from skxmlc.recommending._log import scaled
from skxmlc.recommending._sources import History, LogSource, Told, check_shapes, sizes_of
from skxmlc.stacking import dense_products, keep_largest, pair_products, top_products, unit_rows
from skxmlc.text import shared_terms

_N_PROPOSALS = 20
_WINDOWS = {"logit": 1 / 32, "now": 1 / 128, "season": 1 / 8, "era": 1 / 3}  # Of a log's events.
_N_CHARTS, _CHART_LENGTH, _N_TRENDING = 64, 200, 70
_MOST_TRAITS = 64  # Of a user.
_MOST_NAMESAKES = 500  # Of a trait.
_FEW_USERS = 2  # An item with no more is new.
_HALF_LIFE = 5  # Of the items that give a user's factors.
_N_ROUNDS = 4
_LEAST_PER_FACTOR = 16  # Users, and items. With fewer, the projection would change nothing.
_N_COLUMNS, _N_ROWS = 32, 2048  # Are multiplied at a time, so that they stay in the cache.
_BANDS = {"coarse": 1 / 8, "middle": 3 / 8, "fine": 1}  # Each one's share of the factors.


class PopularItems(LogSource):
    """Propose the most popular items that a user lacks, so that every user has candidates.

    Its signals tell how active the user is and how popular their items are, and the same of the
    item and its users.
    """

    _signals = ("logit", "rarity", "crowd", "activity", "taste", "seen")

    def _index(self, log: Log) -> None:
        n_items, n_users = sizes_of(log.weights)
        self._crowd = ones_like(log.weights).T @ np.log(n_items) / n_users

    def _propose(self, X: History, n_proposals: int | None) -> tuple[Array, Any]:
        counts, log = self.label_counts_, ones_like(X.log)
        usual = _N_PROPOSALS if X.times is None else _N_PROPOSALS // 4
        proposed = np.full((log.shape[0], min(n_proposals or usual, len(counts))), -1, INDEX)
        Constraints(proposed.shape[1], excluded=log).fill(proposed, len(counts), counts)
        return proposed, X.log

    def _measure(self, log: Csr, pairs: Pairs, out: Array) -> None:
        n_items, n_users = np.diff(log.indptr), self.label_counts_[pairs.labels].astype(VALUE)
        fame = np.bincount(row_ids(log), np.log1p(self.label_counts_[log.indices]), len(n_items))
        out[0] = np.log((n_users + 0.1) / (VALUE(self.n_samples_fit_ + 1) - n_users))
        out[1], out[2] = 10 / (1 + n_users), self._crowd[pairs.labels]
        out[3], out[4] = np.log1p(n_items)[pairs.rows], (fame / n_items.clip(1))[pairs.rows]
        out[5] = look_up(rows_of(log), pairs.indptr, pairs.labels)

    def _explain(self, X: History, rows: Array, columns: Array, *names: Any) -> Told:
        """Tell how many users have each item."""
        counts = self.label_counts_[columns]
        return [{"reasons": [f"{count_of(round(n_users), 'user')} had it"]} for n_users in counts]

    def _check_index(self, n_items: int) -> None:
        check_shapes(crowd=(self._crowd, (n_items,)))


@kernel
def _count_events(starts: Array, places: Array, bounds: Array, pairs: Pairs, out: Array) -> None:
    """Count each pair's events between each of its row's `bounds` and the first one.

    An item's ascending `places` begin at its entry in `starts`. The first row of `out` gets all
    events before the first bound, and the last two how long before it the first and last were.
    """
    for pair, item in enumerate(pairs.labels):
        own, first, end = bounds[pairs.rows[pair]], starts[item], starts[item + 1]
        for window in range(len(own)):
            low, size = first, end - first
            while size:
                half = size >> 1
                is_before = places[low + half] < own[window]
                low, size = low + is_before * (size - half), half
            end = end if window else low
            out[window, pair] = end - (low if window else first)
        out[-2, pair] = own[0] - places[first] if end > first else len(places)
        out[-1, pair] = own[0] - places[end - 1] if end > first else len(places)


class Trends(LogSource):
    """Tell each item's share of the last events before a user's present, and propose the leaders.

    Time is counted in events, so that its unit and the log's pace do not matter. A window never
    cuts through equal times. The last signals tell how much of the log lies after that present,
    how many items the user had at their last time, and how long ago their last few were.
    """

    _signals = (*_WINDOWS, "so_far", "age", "idle", "hindsight", "at_once", "pace")

    def _index(self, log: Log) -> None:
        order, n_items = np.argsort(log.times, kind="stable"), log.weights.shape[1]
        self._times, items = log.times[order], log.weights.indices[order]
        # Each item's events lie together, by their places in time.
        self._places = np.argsort(items, kind="stable")
        self._offsets = offsets_of(np.bincount(items, minlength=n_items))
        places = np.linspace(0, len(items) - 1, _N_CHARTS).astype(np.int64)
        self._chart_ends = np.unique(np.searchsorted(self._times, self._times[places], "right"))
        starts = self._starts(self._chart_ends)[0]
        self._charts = np.empty((len(starts), min(_CHART_LENGTH, n_items)), INDEX)
        for chart, start, end in zip(self._charts, starts, self._chart_ends, strict=True):
            counts = np.bincount(items[start:end], minlength=n_items)
            best, counts = top_k(counts[None].astype(float), len(chart))
            chart[:] = np.where(counts > 0, best, -1)[0]

    def _starts(self, ends: Array) -> Array:
        """Return a row for each window, with where it starts for each of these ends."""
        sizes = np.array([*_WINDOWS.values()])[:, None] * len(self._times)
        return np.searchsorted(self._times, self._times[(ends - sizes).clip(0).astype(np.int64)])

    def _propose(self, X: History, n_proposals: int | None) -> tuple[Array, Any]:
        ends = np.searchsorted(self._times, X.presents, "right")
        charts = self._charts[(np.searchsorted(self._chart_ends, ends, "right") - 1).clip(0)]
        is_new = look_up_padded(rows_of(X.log), charts) == 0
        first = np.argsort(~is_new, axis=1, kind="stable")[:, : n_proposals or _N_TRENDING]
        return np.take_along_axis(np.where(is_new, charts, -1), first, 1), (X, ends)

    def _counts(self, bounds: Array, pairs: Pairs) -> Array:
        counts = np.empty((len(bounds) + 2, len(pairs.labels)), VALUE)
        given = (readonly(one, np.int64) for one in (self._offsets, self._places, bounds.T))
        _count_events(*given, pairs, counts)
        return counts

    def _measure(self, found: Any, pairs: Pairs, out: Array) -> None:
        (X, ends), rows, n_events = found, pairs.rows, len(self._times)
        counts = self._counts(np.vstack([ends, starts := self._starts(ends)]), pairs)
        sizes = np.log1p(ends - starts).astype(VALUE)
        out[: len(starts)] = np.log(counts[1:-2] + VALUE(0.3)) - sizes.take(rows, axis=1)
        out[-6], out[-5:-3] = np.log1p(counts[0]), np.log(counts[-2:] / n_events + VALUE(1e-3))
        users, n_users = row_ids(X.log), len(ends)
        lately = ends[users] - np.searchsorted(self._times, X.times)
        pace = np.bincount(users, lately * np.exp2(-X.ages / 3), n_users) / n_events
        own = 1.01 - ends / n_events, 1 + np.bincount(users, X.ages == 0, n_users), pace + 1e-3
        out[-3:] = np.log(own).astype(VALUE).take(rows, axis=1)

    def _explain(self, X: History, rows: Array, columns: Array, *names: Any) -> Told:
        """Tell how many users had each item lately."""
        ends = np.searchsorted(self._times, X.presents[rows], "right")
        each = pairs_of(columns[:, None])
        counts = self._counts(np.vstack([ends, self._starts(ends)]), each)[1].astype(int).tolist()
        return [{"reasons": [f"{count_of(n, 'user')} had it lately"] * (n > 0)} for n in counts]

    def _check_index(self, n_items: int) -> None:
        check_saved_array(self._offsets, "offsets", OFFSET, (n_items + 1,))
        check_saved_array(self._places, "events", np.int64, (self._offsets[-1],))
        check_saved_array(self._charts, "charts", INDEX, (len(self._chart_ends), None))
        if (np.diff(self._offsets, prepend=0) < 0).any() or self._charts.max() >= n_items:
            raise ValueError("its events do not fit its items")


def traits_of(items: LabelVocabulary) -> Csr:
    """Return unit rows of the words that an item's name shares with others, and of its parents."""
    places: dict[Any, int] = {}
    above = [own or () for own in parents_of(items)]
    columns = np.array([places.setdefault(p, len(places)) for own in above for p in own], int)
    rarity = np.log((len(items) + 1) / np.bincount(columns)).astype(VALUE)
    parents = make_csr(rarity[columns], columns, offsets_of([*map(len, above)]), len(places))
    words = [shared_terms(items)[0]] * items.has_names
    traits = sp.hstack([*words, unit_rows(parents)], format="csr")
    traits.sum_duplicates()
    return unit_rows(traits)


class SimilarNames(LogSource):
    """Propose items whose names and parents are like those of a user's, above all new ones."""

    _signals = ("logit", "cosine", "latest", "if_new", "if_unknown")

    def _index(self, log: Log) -> None:
        self._traits = traits_of(self.label_vocabulary_)
        is_new = (self.label_counts_ <= _FEW_USERS).astype(VALUE)
        self._lists = [
            keep_largest(as_csr(scaled(self._traits, rows=kept).T, "traits"), _MOST_NAMESAKES)
            for kept in (is_new, 1 - is_new)
        ]

    def _profiles(self, log: Csr) -> Csr:
        return unit_rows(keep_largest(as_csr(log @ self._traits, "traits"), _MOST_TRAITS))

    def _propose(self, X: History, n_proposals: int | None) -> tuple[Array, Any]:
        profiles = [self._profiles(X.faded(half_life)) for half_life in (10, 0.5)]
        width = n_proposals or _N_PROPOSALS // 2
        proposed = [top_products(profiles[0], lists, width, X.log)[0] for lists in self._lists]
        return np.hstack(proposed), profiles

    def _measure(self, profiles: list[Csr], pairs: Pairs, out: Array) -> None:
        out[1:3] = [
            pair_products(own, self._traits, pairs.indptr, pairs.labels) for own in profiles
        ]
        out[0] = np.log(out[1] ** 2 / 10 + 1e-4)
        out[3] = out[1] * (self.label_counts_[pairs.labels] <= _FEW_USERS)
        out[4] = out[0] * (self.label_counts_[pairs.labels] == 0)

    def _explain(self, X: History, rows: Array, columns: Array, names: Any, items: Any) -> Told:
        """Name the user's item that is most like each one."""
        told = []
        for row, item in zip(rows, columns, strict=True):
            own = X.log.indices[X.log.indptr[row] : X.log.indptr[row + 1]]
            cosines = (self._traits[own] @ self._traits[[item]].T).toarray().ravel()
            like = items.names_at(own[[cosines.argmax()]]) if cosines.any() else []
            told.append({"reasons": [f"it is like {name}" for name in like]})
        return told

    def _check_index(self, n_items: int) -> None:
        shape = n_items, self._traits.shape[1]
        new, old = ((lists, shape[::-1]) for lists in self._lists)
        check_shapes(traits=(self._traits, shape), new=new, old=old)


def leading_vectors(matrix: Csr, n_vectors: int, seed: int, n_jobs: int | None) -> Array:
    """Return about the leading right singular vectors as columns, the strongest first.

    It is subspace iteration, with the small Gram matrix in place of scikit-learn's LU and QR steps,
    which would take most of the time. Directions that the matrix lacks are columns of zeros.
    """
    rng, transposed = np.random.default_rng(seed), matrix.T.tocsr()
    vectors = rng.random((matrix.shape[1], n_vectors), VALUE) - VALUE(0.5)

    def multiply(columns: slice) -> None:
        part = np.ascontiguousarray(vectors[:, columns])
        for _ in range(2):
            part = transposed @ (matrix @ part)
        vectors[:, columns] = part

    def rotate(part: Array, axes: Array) -> None:
        part[:] = part @ axes

    parts = [vectors[rows] for rows in blocks(len(vectors), _N_ROWS)]
    for _ in range(_N_ROUNDS // 2):
        list(run_on_threads(multiply, zip(blocks(n_vectors, _N_COLUMNS)), n_jobs))
        with one_blas_thread():
            grams = run_on_threads(lambda part: (part.T @ part).astype(float), zip(parts), n_jobs)
            squares, axes = np.linalg.eigh(sum(grams))
            scales = np.where(squares > 1e-7 * squares[-1], squares.clip(1e-30) ** -0.5, 0)
            axes = (axes * scales)[:, ::-1].astype(VALUE)
            list(run_on_threads(rotate, [(part, axes) for part in parts], n_jobs))
    return vectors


class LowRank(LogSource):
    """Project a user's items on the leading singular vectors of the log, scaled by its degrees.

    This smooths over the whole graph, where neighbours see only two steps (Shen et al., 2021). It
    proposes nothing, since finding its best items would mean scoring all of them.
    """

    _signals = (
        "logit", "reach", "coarse_cosine", "coarse_length", "coarse", "middle_cosine",
        "middle_length", "middle", "fine_cosine", "fine_length",
    )  # fmt: skip

    def __init__(
        self, n_factors: int = 256, *, n_jobs: int | None = None, random_state: Any = None
    ) -> None:
        self.n_factors = n_factors
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _index(self, log: Log) -> None:
        n_items, n_users = sizes_of(log.weights)
        self._roots = np.sqrt(n_users)
        n_factors = min(self.n_factors, -(-min(log.weights.shape) // _LEAST_PER_FACTOR))
        matrix = scaled(log.weights, n_items**-0.5, 1 / self._roots)
        vectors = leading_vectors(matrix, n_factors, draw_seed(self.random_state), self.n_jobs)
        ends = [0, *(int(np.ceil(share * n_factors)) for share in _BANDS.values())]

        def band(start: int, stop: int) -> Array:
            return np.pad(vectors[:, start:stop], ((0, 0), (0, (start - stop) % LANES)))

        self._bands = list(run_on_threads(band, pairwise(ends), self.n_jobs))
        self._lengths = _lengths(self._bands)

    def _places(self, log: Csr) -> list[Array]:
        weighted = scaled(log, columns=1 / self._roots)
        return [weighted @ band for band in self._bands]

    def _propose(self, X: History, n_proposals: int | None) -> tuple[Array, Any]:
        return np.full((X.log.shape[0], 1), -1, INDEX), self._places(X.faded(_HALF_LIFE))

    def _measure(self, places: list[Array], pairs: Pairs, out: Array) -> None:
        rows, items, signals = pairs.rows, pairs.labels, {}
        products = np.zeros(len(items), VALUE)
        for name, own, band, of_users, of_items in zip(
            _BANDS, places, self._bands, _lengths(places), self._lengths, strict=True
        ):
            products += dense_products(own, band, pairs)
            signals[f"{name}_cosine"] = products / (of_users[rows] * (length := of_items[items]))
            signals[f"{name}_length"] = np.log(length)
            signals[name] = np.log((products * self._roots[items]).clip(0) + VALUE(0.003))
        signals |= {"logit": signals["fine"] - VALUE(1), "reach": np.log(of_users)[rows]}
        out[:] = [signals[name] for name in self._signals]

    def _check_index(self, n_items: int) -> None:
        for band in self._bands:
            check_saved_array(band, "factors", VALUE, (n_items, band.shape[1] // LANES * LANES))


def _lengths(bands: list[Array]) -> Array:
    """Return each row's length in the first band, in the first two, and so on."""
    squares = np.cumsum([np.einsum("ij,ij->i", band, band) for band in bands], axis=0)
    return np.sqrt(squares + VALUE(1e-8))
