"""Rules about the package as a whole."""

import ast
import importlib
import pkgutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numba.core.dispatcher import Dispatcher

import skxmlc
from tests.helpers import run_python

ROOT = Path(skxmlc.__file__).parent
LAYERS = [
    "_core", "labels", "adapter", "constraints", "utilities", "metrics", "_base", "inference",
    "model_selection", "tree", "plt", "neural", "stacking", "neighbors", "text",
    "recommending", "meta", "explanations", "saving", "datasets", "plotting", "cli", "__main__",
]  # fmt: skip
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in ROOT.rglob("*.py")
}
# NamedTuple's methods, and what scikit-learn has every subclass extend.
OPEN_TO_ALL = {"_asdict", "_fields", "_make", "_replace", "_parameter_constraints"}
KNOWN_INTRUSIONS = {
    "adapter/_source.py: _share_seen", "adapter/_source.py: _usual_candidates",
    "explanations/_explain.py: _candidates_for", "explanations/_explain.py: _constraints",
    "explanations/_explain.py: _top_gains", "explanations/_sources.py: _explain_sources",
    "explanations/_sources.py: _inputs", "explanations/_sources.py: _model",
    "meta/_frank_wolfe.py: _draw", "meta/_frank_wolfe.py: _marginals",
    "meta/_frank_wolfe.py: _pick", "meta/_linear_rule.py: _top_gains",
    "meta/_tuning.py: _held_out_folds", "meta/_tuning.py: _pick",
    "stacking/_parts.py: _learn_more", "stacking/_parts.py: _only_counts",
}  # fmt: skip


def imports(source):
    for node in ast.walk(source):
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)


def test_a_package_imports_only_from_those_above_it():
    for name, source in SOURCES.items():
        if name != "__init__.py":
            own = LAYERS.index(name.split("/")[0].removesuffix(".py"))
            for module, _ in imports(source):
                if module.startswith("skxmlc."):
                    assert LAYERS.index(module.split(".")[1]) <= own, (name, module)


def test_no_package_reaches_into_the_private_modules_of_another():
    intrusions = [
        (name, module, item)
        for name, source in SOURCES.items()
        for module, item in imports(source)
        if (path := f"{module}.{item}".split("."))[0] == "skxmlc"
        and path[1] not in ("_core", name.split("/")[0])
        and any(part.startswith("_") for part in path[2:])
    ]
    assert intrusions == []


def private_names_used(source):
    """Yield each private attribute that is reached on another object than the method's own."""
    for node in ast.walk(source):
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr" | "delattr"),
                [owner, ast.Constant(str(name)), *_],
            ) if name.startswith("_") and not name.endswith("__") and name not in OPEN_TO_ALL:
                if not is_own(owner):
                    yield name


def is_own(owner):
    return ast.unparse(owner) in ("self", "cls", "super()", "type(self)")


def attributes_defined(source):
    """Yield the names that a file's classes define, in their bodies or on `self`."""
    for node in ast.walk(source):
        match node:
            case ast.ClassDef(body=body):
                for member in body:
                    match member:
                        case (
                            ast.FunctionDef(name)
                            | ast.Assign([ast.Name(name)])
                            | ast.AnnAssign(ast.Name(name))
                        ):
                            yield name
            case ast.Attribute(owner, name, ast.Store()) if is_own(owner):
                yield name


def private_intrusions(sources):
    """Return each file's uses of private attributes that only other packages define.

    Types are unknown here, so a name that the file's own package defines too is taken for its own.
    """
    packages = defaultdict(set)
    for file, source in sources.items():
        for name in attributes_defined(source):
            packages[name].add(file.split("/")[0])
    return {
        f"{file}: {name}"
        for file, source in sources.items()
        for name in private_names_used(source)
        if packages[name] and file.split("/")[0] not in packages[name]
    }


def test_no_package_uses_the_private_attributes_of_another():
    assert private_intrusions(SOURCES) == set()


@pytest.mark.parametrize(
    ("use", "found"),
    [
        ("x._method()", "_method"), ("self.part._stored", "_stored"), ("A._flag = 0", "_flag"),
        ("hasattr(x, '_flag')", "_flag"), ("getattr(f(x), '_typed', None)", "_typed"),
        ("self._method(), super()._method(), hasattr(self, '_stored')", None),
        ("x._replace(), x._fields, x.__dict__, x.public", None),
    ],
)  # fmt: skip
def test_an_intrusion_is_found(use, found):
    owner = "class A:\n _flag = 1\n _typed: int\n def _method(self): self._stored = 1"
    files = {"a/_owner.py": owner, "a/_friend.py": use, "b/_other.py": use}
    intrusions = private_intrusions({name: ast.parse(code) for name, code in files.items()})
    assert intrusions == ({f"b/_other.py: {found}"} if found else set())


def test_private_scikit_learn_imports_are_in_one_module():
    users = {
        name
        for name, source in SOURCES.items()
        for module, item in imports(source)
        if module.startswith("sklearn") and "._" in f"{module}.{item}"
    }
    assert users == {"_core/sklearn_private.py"}


def test_extras_are_loaded_only_on_use():
    code = """
import sys, skxmlc
assert "numba" not in sys.modules
from skxmlc import *
import skxmlc.cli._commands
assert not {"torch", "dask", "matplotlib"} & set(sys.modules)
sys.modules["torch"] = sys.modules["matplotlib"] = None
for use in lambda: skxmlc.NeuralPLTClassifier, skxmlc.plotting.LabelFrequencyDisplay([1]).plot:
    try:
        use()
    except ImportError as error:
        print(error)
"""
    first, second = run_python(code).splitlines()
    assert "'.[torch]'" in first and "'.[plot]'" in second


@pytest.mark.filterwarnings("ignore")
def test_each_kernel_has_one_signature(data):
    X, Y = data[0][:400], data[1][:400]
    wide = sp.csr_array(
        (X.data.astype(float), X.indices.astype(np.int64), X.indptr.astype(np.int64)), X.shape
    )
    frozen = X.copy()
    for part in frozen.data, frozen.indices, frozen.indptr:
        part.flags.writeable = False
    for features in X, wide, frozen, X.toarray():
        for rule in skxmlc.BCAPredictor, skxmlc.FrankWolfeClassifier, skxmlc.TopKReweighter:
            base = skxmlc.PLTClassifier(max_leaves=16, C=3, tol=1, search="beam", n_trees=2)
            rule(base).fit(features, Y).score(features, Y)
    kernels = {
        kernel
        for module in pkgutil.walk_packages(skxmlc.__path__, "skxmlc.", onerror=str)
        if "neural" not in module.name
        for kernel in vars(importlib.import_module(module.name)).values()
        if isinstance(kernel, Dispatcher)
    }
    assert sum(bool(kernel.signatures) for kernel in kernels) > 12
    assert [kernel for kernel in kernels if len(kernel.signatures) > 1] == []
