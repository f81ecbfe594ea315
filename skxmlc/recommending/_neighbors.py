"""The sources that let neighbours vote: similar users, similar items, and the items that follow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr, offsets_of
from skxmlc._core.hashing import mix
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.select import keep_entries, padded_to_csr
from skxmlc._core.sparse import blocks, longest_row, look_up, make_csr, row_ids, rows_of, stack_rows
from skxmlc.labels import Log, ones_like, with_values
from skxmlc.recommending._log import scaled
from skxmlc.recommending._sources import History, Tally, Told, VotingSource, check_shapes, sizes_of
from skxmlc.stacking import keep_largest, pair_products, top_products, unit_rows

# These bound the work for one user or item, so that the time grows only with their number.
_MOST_ITEMS = 500  # Of a user, the rarest first.
_MOST_USERS = 500  # Of an item, those with the fewest items first.
_MOST_EVENTS = 250  # Of an item in a log with times: its latest ones, or its closest stretches.
_MOST_VOTING_ITEMS = 2000
_HALF_LIFE = 4  # Of the items by which a user's neighbours are found.
_STRIDE, _BEFORE, _AFTER = 4, 12, 16  # A stretch is around every fourth event of a user.
_N_REASONS = 3
_STEPS = np.r_[-20:0, 1:21]  # From an event to those of the same user that it votes for.
_FADING, _BACKWARDS = 0.9, 0.5  # What such a vote keeps with each step, and if it points back.


def _row(matrix: Csr, row: int) -> tuple[Array, Array]:
    stored = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[stored], matrix.data[stored]


def _votes_for(voters: Csr, lists: Csr, row: int, item: int) -> tuple[Array, Array]:
    """Return a row's voters whose lists have the item, and their votes, the largest first."""
    who, weights = _row(voters, row)
    asked = np.arange(len(who) + 1), np.full(len(who), item)
    votes = weights * look_up(rows_of(lists[who]), *asked)
    order = np.argsort(-votes, kind="stable")[: np.count_nonzero(votes)]
    return who[order], votes[order]


class Sequences(NamedTuple):
    """A log's events by user and time. Those with equal times are in an order by chance."""

    users: Array
    items: Array
    times: Array
    weights: Array
    n_items: int

    @classmethod
    def of(cls, log: Log) -> "Sequences":
        users, items, n_items = row_ids(log.weights), log.weights.indices, log.weights.shape[1]
        chances = mix(users.astype(np.uint64) * np.uint64(n_items) + items.astype(np.uint64))
        by_time = np.argsort(np.unique(log.times, return_inverse=True)[1] + chances / 2.0**65)
        order = by_time[np.argsort(users[by_time] * np.int64(len(users)) + np.arange(len(users)))]
        return cls(users, items[order], log.times[order], log.weights.data[order], n_items)

    def around(self, events: Array, steps: Array, values: Callable[[Array], Array]) -> Csr:
        """Return a row for each event, with its user's items that are these steps from it.

        `values` takes the events in that form, and returns a factor for the weight of each.
        """
        wanted = events[:, None] + steps
        near = wanted.clip(0, len(self.items) - 1)
        is_own = (near == wanted) & (self.users[near] == self.users[events, None])
        data = (self.weights[near] * values(near))[is_own].astype(VALUE)
        return make_csr(data, self.items[near[is_own]], offsets_of(is_own.sum(1)), self.n_items)


class SimilarUsers(VotingSource):
    """Let the users of highest cosine vote for their items. A popular item says less of a user.

    `LabelNeighbors` prunes rows to the few terms that tell a text's subject, and proposes the
    items that a user already has. So this uses its products, and not its index.
    """

    _TALLIES = {  # noqa: RUF012
        "votes": Tally(2),
        "voters": Tally(0),
        "nearest": Tally(1, adds=False),
        "broad": Tally(1),
        "sharp": Tally(4),
        "modest": Tally(2, -0.5),
        "active": Tally(2, 0.5),
    }
    _N_PROPOSALS = 90

    def _index(self, log: Log) -> None:
        self._sizes, n_users = sizes_of(log.weights)
        self._rarity = n_users ** VALUE(-0.25)
        self._users = self._vectors(log.weights)
        self._users_of = keep_largest(self._users.T.tocsr(), _MOST_USERS)
        self._items_of = ones_like(self._users)

    @property
    def _lists(self) -> Csr:  # type: ignore[override]
        return self._items_of

    def _vectors(self, log: Csr) -> Csr:
        return unit_rows(keep_largest(scaled(log, columns=self._rarity), _MOST_ITEMS))

    def _voters(self, X: History) -> tuple[Csr, Array]:
        voters = self._neighbors(self._queries(X))
        return voters, np.zeros(voters.nnz, VALUE)

    def _queries(self, X: History) -> Csr:
        return X.log

    def _owners_of(self, voters: Array) -> Array:
        return voters

    def _neighbors(self, log: Csr) -> Csr:
        """Return each row's cosines with its neighbours.

        A user with the very same items has nothing to add, and is mostly the row itself.
        """
        queries, n_users = self._vectors(log), self._users.shape[0]
        users, _ = top_products(queries, self._users_of, min(self.n_neighbors + 1, n_users))
        indptr = np.arange(len(users) + 1) * users.shape[1]
        cosines = pair_products(queries, self._users, indptr, users.ravel())
        kept = np.flatnonzero((cosines > 0) & (cosines < 1 - 1e-5))
        return make_csr(cosines[kept], users.ravel()[kept], np.searchsorted(kept, indptr), n_users)

    def _explain(self, X: History, rows: Array, columns: Array, *names: Any) -> Told:
        """Tell how many similar users have each item, and which rows of `fit` are the nearest."""
        asked, rows = np.unique(rows, return_inverse=True)
        voters, told = self._neighbors(self._queries(X)[asked]), []
        for row, item in zip(rows, columns, strict=True):
            users, cosines = _votes_for(voters, self._items_of, row, item)
            users, everyone = self._owners_of(users), self._owners_of(_row(voters, row)[0])
            first = np.sort(np.unique(users, return_index=True)[1])
            reason = f"{len(first)} of {len(set(everyone))} similar users had it"
            nearest = [(users[at], cosines[at]) for at in first[:_N_REASONS]]
            told.append({"reasons": [reason], "nearest_rows": nearest} if len(users) else {})
        return told

    def _check_index(self, n_items: int) -> None:
        shape = len(self._sizes), n_items
        check_shapes(users=(self._users, shape), items=(self._items_of, shape))
        check_shapes(lists=(self._users_of, shape[::-1]), rarity=(self._rarity, (n_items,)))


class SimilarStretches(SimilarUsers):
    """The same for a log with times, in which the voters are short stretches of other histories.

    Those that lead up to the same items as a user's latest ones vote for what came around them.
    """

    _N_PROPOSALS = 40

    def _index(self, log: Log) -> None:
        events, n_items = Sequences.of(log), sizes_of(log.weights)[0]
        n_later = log.weights.indptr[events.users + 1] - 1 - np.arange(len(events.users))
        ends = np.flatnonzero((n_later % _STRIDE == 1) | (n_items[events.users] == 1))
        self._owners, self._rarity = events.users[ends], np.ones(events.n_items, VALUE)
        self._sizes = n_items[self._owners]

        def stretches(steps: Array, values: Array) -> Csr:
            def part(block: slice) -> Csr:
                return events.around(ends[block], steps, lambda _: values).sorted_indices()

            return stack_rows([*run_on_threads(part, zip(blocks(len(ends), 1 << 13)), self.n_jobs)])

        before, around = np.arange(-_BEFORE, _STRIDE // 2 + 1), np.arange(-_BEFORE, _AFTER)
        self._users = self._vectors(stretches(before, 1 / (1 + np.abs(before) / 8)))
        self._users_of = keep_largest(self._users.T.tocsr(), _MOST_EVENTS)
        self._items_of = stretches(around, np.where(around > 0, 1, 0.7) * 0.97 ** np.abs(around))

    def _queries(self, X: History) -> Csr:
        faded = with_values(X.log, X.log.data * np.exp2(-X.ages / _HALF_LIFE))
        return keep_entries(faded, X.ages < 10 * _HALF_LIFE)

    def _owners_of(self, voters: Array) -> Array:
        return self._owners[voters]


class SimilarItems(VotingSource):
    """Let a user's items vote for those that a random walk through their users most often reaches.

    The walk is that of RP3beta (Paudel et al., 2016), which weighs down popular ends.
    """

    _TALLIES = {  # noqa: RUF012
        "votes": Tally(1),
        "voters": Tally(0),
        "nearest": Tally(1, adds=False),
        "sharp": Tally(2),
        "by_rare": Tally(1, -0.4),
        "by_popular": Tally(1, 0.4),
        "sharp_by_rare": Tally(2, -0.8),
    }
    _N_PROPOSALS = 70
    _REASON = "because you had"

    def _index(self, log: Log) -> None:
        n_items, self._sizes = sizes_of(log.weights)
        onward = keep_largest(scaled(log.weights, columns=self._sizes**-0.35), _MOST_ITEMS)
        all_users = scaled(log.weights, rows=n_items**-0.6).T.tocsr()
        users = keep_largest(all_users, _MOST_USERS)
        for_the_rest = all_users.sum(axis=1) / np.maximum(users.sum(axis=1), 1e-30)
        users = scaled(users, rows=for_the_rest * self._sizes**-0.6)
        self._keep_lists(lambda items: (users[items], onward))

    def _keep_lists(self, steps_from: Callable[[slice], tuple[Csr, Csr]]) -> None:
        """Keep the highest entries in the product of two matrices, for each block of items."""
        size = len(self._sizes)

        def walk(items: slice) -> Csr:
            ends, values = top_products(*steps_from(items), min(self.n_neighbors + 1, size))
            ends[ends == np.arange(size)[items, None]] = -1
            return padded_to_csr(ends, values, size)

        self._lists = stack_rows(list(run_on_threads(walk, zip(blocks(size, 512)), self.n_jobs)))

    def _voters(self, X: History) -> tuple[Csr, Array]:
        if longest_row(X.log) <= _MOST_VOTING_ITEMS:
            return X.log, X.ages
        kept = keep_largest(X.faded(_HALF_LIFE), _MOST_VOTING_ITEMS)
        weights, ages = (
            look_up(rows_of(with_values(X.log, values)), kept.indptr, kept.indices)
            for values in (X.log.data, X.ages)
        )
        return with_values(kept, weights), ages

    def _explain(self, X: History, rows: Array, columns: Array, names: Any, items: Any) -> Told:
        """Name the items of the user that give each item the most votes."""
        (voters, ages), main, told = self._voters(X), self._TALLIES["votes"], []
        voters = with_values(voters, voters.data * np.exp2(-ages / main.half_life).clip(1e-9))
        for row, item in zip(rows, columns, strict=True):
            names = items.names_at(_votes_for(voters, self._lists, row, item)[0][:_N_REASONS])
            told.append({"reasons": [f"{self._REASON} {', '.join(names)}"] if names else []})
        return told

    def _check_index(self, n_items: int) -> None:
        check_shapes(lists=(self._lists, (n_items, n_items)), sizes=(self._sizes, (n_items,)))


class RecentItems(SimilarItems):
    """The same for a log with times, in which a user's recent items count for more."""

    _TALLIES = {  # noqa: RUF012
        "votes": Tally(1, half_life=10),
        "ever": Tally(1),
        "latest": Tally(1, half_life=1),
        "lately": Tally(1, half_life=3),
        "long": Tally(1, half_life=40),
        "voters": Tally(0, half_life=10),
        "nearest": Tally(1, adds=False, half_life=10),
        "sharp": Tally(2, half_life=10),
        "by_rare": Tally(1, -0.4, half_life=10),
        "by_popular": Tally(1, 0.4, half_life=10),
    }
    _N_PROPOSALS = 20


class NextItems(RecentItems):
    """Let a user's recent items vote for those that others had soon after them.

    Those that others had just before get weaker votes. Items with the same time count as both.
    """

    _N_PROPOSALS, _REASON = 40, "it often follows"

    def _index(self, log: Log) -> None:
        events, self._sizes = Sequences.of(log), sizes_of(log.weights)[1]
        items, times = events.items, events.times
        by_item = np.lexsort((-times, items))
        starts = offsets_of(np.bincount(items, minlength=events.n_items))
        latest = by_item[np.arange(len(items)) - starts[items[by_item]] < _MOST_EVENTS]
        n_latest = np.diff(starts).clip(max=_MOST_EVENTS)
        indptr, scales = offsets_of(n_latest), (self._sizes**0.4 / n_latest.clip(1)).astype(VALUE)
        events = events._replace(weights=events.weights * self._sizes[items] ** VALUE(-0.35))
        strengths = (_FADING ** np.abs(_STEPS) / 2).astype(VALUE)

        def steps_from(block: slice) -> tuple[Csr, Csr]:
            """Return the steps from the items to their events, and from those to nearby items."""
            own = latest[indptr[block.start] : indptr[block.stop]]

            def votes(near: Array) -> Array:
                way = np.sign(times[near] - times[own, None]).astype(VALUE)
                return strengths * (1 + _BACKWARDS + (1 - _BACKWARDS) * way)

            bounds = indptr[block.start : block.stop + 1] - indptr[block.start]
            first = make_csr(scales[items[own]], np.arange(len(own)), bounds, len(own))
            return first, events.around(own, _STEPS, votes)

        self._keep_lists(steps_from)
