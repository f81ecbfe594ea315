import copy
import pickle

import numpy as np
import pytest

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    LabelTree,
    TailCalibrator,
    TopKReweighter,
    metrics,
    save_model,
)
from skxmlc.labels import _vocabulary

torch = pytest.importorskip("torch")
from skxmlc.neural import NeuralPLTClassifier, PLTLayer, _classifier, unbiased_log_loss  # noqa: E402

TREES = [
    LabelTree.random(50, arity=3, max_leaves=4, random_state=0),
    LabelTree.huffman(1.5 ** np.arange(50), arity=2),
    LabelTree.flat(50),
]
QUICK = {"hidden_size": 32, "max_iter": 12, "learning_rate": 0.02, "random_state": 0}
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])


def make(tree, n_rows, **options):
    torch.manual_seed(0)
    layer = PLTLayer(6, tree, **options).double()
    torch.nn.init.normal_(layer.weight)
    return layer, torch.randn(n_rows, 6, dtype=torch.float64, requires_grad=True)


def dense_logits_and_paths(layer, tree, features):
    paths = torch.zeros(tree.n_labels, tree.n_nodes, dtype=torch.float64)
    for node in np.flatnonzero(tree.columns >= 0):
        label = tree.columns[node]
        while node >= 0:
            paths[label, node], node = 1, tree.parents[node]
    return features @ layer.weight[:, :-1].T + layer.weight[:, -1], paths


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(
    "tree", [*TREES, LabelTree.random(3000, arity=2, max_leaves=2, random_state=0)]
)
def test_loss_and_gradient_equal_a_dense_reference(tree, sparse):
    layer, features = make(tree, 400, sparse=sparse)
    Y, weights = (
        (torch.rand(400, tree.n_labels) < 1 / tree.n_labels).double(),
        torch.rand(400).double(),
    )
    logits, paths = dense_logits_and_paths(layer, tree, features)
    positive = (Y @ paths > 0).double()
    trained = torch.cat([torch.ones(400, 1), positive[:, tree.parents[1:]]], dim=1)
    losses = torch.nn.functional.softplus(logits) - positive * logits
    wanted = (weights[:, None] * trained * losses).sum() / 400
    for y in Y, Y.to_sparse(), Y.numpy(), [row.nonzero().flatten().tolist() for row in Y]:
        torch.testing.assert_close(loss := layer(features, y, weights), wanted)
    found, reference = (
        torch.autograd.grad(value, [layer.weight, features]) for value in (loss, wanted)
    )
    assert found[0].is_sparse == sparse
    torch.testing.assert_close([found[0].to_dense(), found[1]], list(reference))


@pytest.mark.parametrize("tree", TREES)
def test_top_k_equals_brute_force_and_the_state_round_trips(tree):
    layer, features = make(tree, 30)
    logits, paths = dense_logits_and_paths(layer, tree, features)
    proba = (torch.nn.functional.logsigmoid(logits) @ paths.T).exp()
    twin = PLTLayer(6, tree).double()
    twin.load_state_dict(layer.state_dict())
    for k in 1, 7, 50:
        torch.testing.assert_close(twin.top_k(features, k), tuple(proba.topk(k)))
    scores, labels = layer.top_k(features, 3, beam_width=3)
    torch.testing.assert_close(scores, proba.gather(1, labels))


def test_new_tensors_follow_the_inputs_device():
    """With "meta" as the default device, any tensor made without naming one would fail."""
    layer, features = make(TREES[0], 2)
    wanted = layer(features, [[1], []]), layer.top_k(features)
    with torch.device("meta"):
        found = layer(features, [[1], []]), layer.top_k(features)
    torch.testing.assert_close(found, wanted)


def test_a_step_touches_few_nodes_and_bad_labels_are_refused():
    layer, features = make(LabelTree.random(20_000, arity=8, max_leaves=8), 2)
    layer(features, [[5], [19_999]]).backward()
    assert len(layer.weight.grad.coalesce().values()) <= 1 + 2 * 5 * 8
    for y, message in ([[1], [20_000]], "tree lacks"), ([[1]], "2 rows"):
        with pytest.raises(ValueError, match=message):
            layer(features, y)


@pytest.mark.parametrize("ids", [list(range(50)), [f"label {i}" for i in range(50)]])
@pytest.mark.parametrize("form", ["matrix", "rows", "sets"])
def test_steps_do_not_index_all_the_labels_again(ids, form, monkeypatch):
    layer, features = make(LabelTree.random(ids, arity=3, max_leaves=4, random_state=0), 2)
    rows = [[ids[7]], [ids[3], ids[42]]]
    sets = LabelSets(rows, classes=ids)
    y = {"matrix": sets.to_indicator().toarray(), "rows": rows, "sets": sets}[form]
    wanted = layer(features, torch.from_numpy(sets.to_indicator().toarray()))
    assert layer(features, y) == wanted
    sizes, index_ids = [], _vocabulary.index_ids
    monkeypatch.setattr(_vocabulary, "index_ids", lambda x: sizes.append(len(x)) or index_ids(x))
    assert layer(features, y) == wanted
    assert 50 not in sizes


def test_the_weights_of_a_whole_data_set_are_refused_for_a_batch():
    layer, features = make(TREES[0], 2)
    with pytest.raises(ValueError, match=r"shape \(9,\), but there are 2 rows"):
        layer(features, [[1], [2]], torch.ones(9))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("absent", [-1, 0.1, float("nan")])
def test_a_tensor_of_signs_or_soft_labels_is_refused(absent):
    layer, features = make(TREES[0], 2)
    y = torch.eye(2, 50)
    assert layer(features, y) == layer(features, y.bool()) == layer(features, 2 * y)
    with pytest.raises(ValueError, match="must hold 0 and 1"):
        layer(features, y.masked_fill(y == 0, absent))


def test_unbiased_loss_equals_the_metric():
    logits, y, propensities = (
        torch.randn(9, 4).double(),
        (torch.rand(9, 4) < 0.4).long(),
        [0.2, 0.5, 0.7, 1],
    )
    wanted = metrics.unbiased_log_loss(
        y.numpy(), logits.sigmoid().numpy(), propensities=propensities
    )
    assert float(unbiased_log_loss(logits, y, propensities)) == pytest.approx(wanted)


@pytest.mark.parametrize("encoder", ["bag", "dense", "own"])
def test_it_learns_repeats_and_searches_as_its_layers_do(data, tree, encoder, monkeypatch):
    X, Y, X_test, Y_test = data
    if encoder == "own":
        torch.manual_seed(0)
        encoder, X, X_test = (
            torch.nn.Sequential(torch.nn.Linear(1500, 32), torch.nn.Dropout(0.1)),
            X.toarray(),
            X_test.toarray(),
        )
    networks, train = [], _classifier.train
    monkeypatch.setattr(
        _classifier,
        "train",
        lambda network, *rest: networks.append(network) or train(network, *rest),
    )
    Y = Y.toarray()
    Y[0] = 0  # Without this the root would be certain, which its layer only approaches.
    model, again = (
        NeuralPLTClassifier(encoder=encoder, n_trees=2, **QUICK).fit(X, Y) for _ in range(2)
    )
    assert model.score(X_test, Y_test) > 0.75 * tree.score(data[2], Y_test)
    proba = model.predict_proba(X_test)
    np.testing.assert_array_equal(proba, again.predict_proba(X_test))
    features, wanted = networks[0].eval().encode(data[2]), torch.zeros(500, 150)
    for layer in networks[0].layers:
        scores, labels = layer.top_k(features, 150)
        wanted.scatter_add_(1, labels, scores / 2)
    seen = Y.any(axis=0)
    np.testing.assert_allclose(proba[:, seen], wanted.numpy()[:, seen], atol=1e-4)


def test_labels_without_rows_are_left_out_of_the_network(monkeypatch):
    sizes, train = [], _classifier.train

    def spy(network, *rest):
        sizes.extend(len(layer.leaves) for layer in network.layers)
        return train(network, *rest)

    monkeypatch.setattr(_classifier, "train", spy)
    y = LabelSets([[7], [30], [55]] * 20, classes=range(60))
    model = NeuralPLTClassifier(k=1, n_trees=2, **QUICK).fit(np.tile(np.eye(3), (20, 1)), y)
    assert sizes == [3, 3] and model.predict(np.eye(3)).tolist() == [[7], [30], [55]]
    assert model.predict_pairs(np.eye(3), [0, 1], [0, 59]).tolist() == [0, 0]


def test_early_stopping(data):
    model = NeuralPLTClassifier(
        validation_fraction=0.2, n_iter_no_change=2, **QUICK | {"max_iter": 200}
    ).fit(*data[:2])
    assert np.argmax(model.validation_scores_) == model.n_iter_ - 3


def test_early_stopping_tells_epochs_apart_when_every_row_gets_all_labels(data):
    X, Y = data[0], data[1][:, np.argsort(-data[1].sum(axis=0))[:5]].toarray()
    at_five, at_one = (
        NeuralPLTClassifier(k=k, validation_fraction=0.2, **QUICK).fit(X, Y) for k in (5, 1)
    )
    assert np.argmax(at_five.validation_scores_) > 0
    np.testing.assert_array_equal(at_five.predict_proba(X), at_one.predict_proba(X))


@pytest.mark.parametrize("rule", [TopKReweighter, BCAPredictor, FrankWolfeClassifier])
def test_under_the_calibrator_and_each_rule(data, rule):
    X, Y, X_test, Y_test = data
    options = {"cv": 2} if rule is FrankWolfeClassifier else {}
    model = rule(TailCalibrator(NeuralPLTClassifier(**QUICK)), random_state=0, **options).fit(
        X, LabelSets(Y)
    )
    plain = metrics.macro_f1_at_k(Y_test, model.estimator_.estimator_.predict(X_test))
    assert metrics.macro_f1_at_k(Y_test, model.predict(X_test)) > plain


def large_layer(device, n_rows):
    """Its upper levels are scored by a matrix product, and its lower ones by gathering."""
    torch.manual_seed(0)
    layer = PLTLayer(32, LabelTree.random(20_000, arity=4, max_leaves=4, random_state=0))
    torch.nn.init.normal_(layer.weight)
    labels = torch.randint(20_000, (n_rows, 1)).tolist()
    return layer.to(device), torch.randn(n_rows, 32).to(device), labels


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_no_answer(device, dtype):
    layer, features, labels = large_layer(device, 600)
    features = features.to(dtype)
    wanted = layer.top_k(features.float()), layer(features.float(), labels)
    with torch.autocast(device, dtype):
        for given in features, features.float():
            found = layer.top_k(given), layer(given, labels)
            torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_top_k_is_whole_when_the_two_passes_round_differently(monkeypatch):
    layer, features, _ = large_layer("cpu", 50)
    wanted, logits, descend = layer.top_k(features)[1], layer._logits, layer._descend

    def descend_then_round_down(*arguments):
        found = descend(*arguments)
        monkeypatch.setattr(layer, "_logits", lambda *pairs: logits(*pairs) - 0.005)
        return found

    monkeypatch.setattr(layer, "_descend", descend_then_round_down)
    assert (layer.top_k(features)[1] == wanted).float().mean() > 0.98


@on_each_device
def test_gradients_repeat_exactly_and_equal_those_of_the_cpu(device):
    def gradients(device):
        layer, features, labels = large_layer(device, 2000)
        loss = layer(features.requires_grad_(), labels, torch.rand(2000))
        return [g.to_dense().cpu() for g in torch.autograd.grad(loss, [layer.weight, features])]

    torch.testing.assert_close(gradients(device), gradients(device), rtol=0, atol=0)
    torch.testing.assert_close(gradients(device), gradients("cpu"))


def own_encoder():
    layers = torch.nn.Linear(1500, 32), torch.nn.BatchNorm1d(32), torch.nn.Dropout(0.2)
    return torch.nn.Sequential(*layers)


@on_each_device
@pytest.mark.parametrize("encoder", ["bag", "dense", own_encoder()], ids=["bag", "dense", "own"])
def test_one_seed_gives_one_model_and_leaves_the_global_generator(data, device, encoder):
    X, Y, answers = data[0].toarray(), data[1], []
    for global_seed in 1, 2:
        torch.manual_seed(global_seed)
        wanted = torch.rand(3, device=device)
        torch.manual_seed(global_seed)
        model = NeuralPLTClassifier(encoder=encoder, device=device, **QUICK | {"max_iter": 2})
        answers.append(model.fit(X, Y).predict_proba(X[:50]))
        assert torch.rand(3, device=device).equal(wanted)
    assert (answers[0] != answers[1]).nnz == 0


@pytest.mark.parametrize(
    "n_rows, batch_size, wanted", [(17, 8, [8, 9]), (18, 8, [8, 8, 2]), (3, 1, [1, 1, 1])]
)
def test_a_last_row_joins_the_batch_before_it(data, n_rows, batch_size, wanted):
    encoder, sizes = own_encoder() if batch_size > 1 else torch.nn.Linear(1500, 4), []
    encoder.register_forward_hook(lambda m, _, out: sizes.append(len(out)) if m.training else None)
    model = NeuralPLTClassifier(encoder=encoder, batch_size=batch_size, max_iter=1)
    model.fit(data[0][:n_rows].toarray(), data[1][:n_rows])
    assert sizes == wanted


def test_a_users_encoder_is_saved_by_skops_and_pickle(data, tmp_path):
    skops = pytest.importorskip("skops.io")
    X, Y, encoder = data[0][:200].toarray(), data[1][:200], own_encoder()
    encoder.extend([torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)])
    encoder[4].weight = encoder[3].weight
    encoder[0].bias.requires_grad = False
    model = NeuralPLTClassifier(encoder=encoder, max_iter=1, random_state=0).fit(X, Y)
    saved = skops.dumps(model)
    types = skops.get_untrusted_types(data=saved)
    assert all(name.startswith(("skxmlc.", "scipy.sparse.", "torch.nn.")) for name in types)
    for loaded in (
        skops.loads(saved, trusted=types),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert loaded.encoder[4].weight is loaded.encoder[3].weight
        assert (loaded.predict_proba(X) != model.predict_proba(X)).nnz == 0
        assert (loaded.fit(X, Y).predict_proba(X) != model.predict_proba(X)).nnz == 0
    assert model.encoder is encoder
    with pytest.raises(TypeError, match=r"encoder.*joblib\.dump"):
        save_model(model, tmp_path / "model.skxmlc")


def test_top_k_refuses_features_that_are_not_finite():
    layer, features = make(TREES[0], 2)
    with pytest.raises(ValueError, match="NaN or infinity"):
        layer.top_k(features.detach().masked_fill(torch.eye(2, 6, dtype=bool), float("nan")))


class WarmsUp(torch.nn.Linear):
    """An encoder that uses its shift only from its third training step on."""

    def __init__(self):
        super().__init__(1500, 4)
        self.shift, self.n_steps = torch.nn.Parameter(torch.zeros(4)), 0

    def forward(self, X):
        self.n_steps += self.training
        return super().forward(X) + (self.shift if self.n_steps > 2 else 0)


def test_a_parameter_that_the_first_batch_skips_is_trained(data):
    model = NeuralPLTClassifier(encoder=WarmsUp(), batch_size=20, max_iter=1)
    model.fit(data[0][:200].toarray(), data[1][:200])
    assert np.abs(model._encoder_state["shift"]).min() > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_loss_of_half_precision_logits_does_not_overflow(dtype):
    logits = torch.zeros(32, 5000, dtype=dtype, requires_grad=True)
    loss = unbiased_log_loss(logits, torch.eye(32, 5000, dtype=dtype), np.full(5000, 0.5))
    loss.backward()
    assert loss.item() == pytest.approx(5000 * np.log(2), rel=1e-5)
    assert logits.grad[0, :2].tolist() == [(0.5 - 2) / 32, 0.5 / 32]


class Cast(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch.to(self.weight.dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_encoder_in_half_precision_predicts(dtype):
    torch.manual_seed(0)
    encoder = Cast(3, 8, dtype=dtype).requires_grad_(dtype is torch.bfloat16)
    model = NeuralPLTClassifier(k=1, encoder=encoder, learning_rate=0.05, random_state=0)
    model.fit(np.eye(3).repeat(5, 0), [[label] for label in "abc" for _ in range(5)])
    for fitted in model, copy.deepcopy(model):
        assert fitted.predict(np.eye(3)).tolist() == [["a"], ["b"], ["c"]]
