"""A model file as a scikit-learn classifier, regressor or transformer."""

import math
import os
import warnings
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from backpass.base.errors import CompileError, DataError, Error
from backpass.base.extras import needing
from backpass.base.functions import Array
from backpass.building import build
from backpass.building.outline import Input, Outline, outline_of
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import did_you_mean
from backpass.compiler.elaborate.stages import SETTINGS
from backpass.compiler.ir.elementwise import sigmoid
from backpass.compiler.ir.node import REAL, Node
from backpass.compiler.ir.program import Program, inputs_of
from backpass.compiler.ir.reductions import Softmax
from backpass.compiler.pipeline import Request
from backpass.model import compile, load
from backpass.runtime.core.lazy import LazyArray
from backpass.runtime.saved import is_saved_model, read_saved

with needing("sklearn", "backpass.sklearn", ImportError):
    from scipy.sparse import issparse  # type: ignore[import-untyped]
    from sklearn.base import (  # type: ignore[import-untyped]
        BaseEstimator,
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.utils import check_random_state  # type: ignore[import-untyped]
    from sklearn.utils.multiclass import check_classification_targets  # type: ignore[import-untyped]
    from sklearn.utils.validation import check_is_fitted, validate_data  # type: ignore[import-untyped]

__all__ = ["Classifier", "Regressor", "Transformer"]

UNCONVERTED = [np.float64, np.float32, np.uint8]  # anything else becomes the first
#: The outputs that could be the answer, each with its rank. The lowest is taken.
Ranks = dict[str, int]


class Mismatch(DataError, ValueError):
    """Rows that do not suit the model. scikit-learn's callers expect a ValueError."""


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        x_input: str = "x",
        y_input: str = "y",
        output: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        dtype: str = "float32",
        **overrides: Any,
    ) -> None:
        """`model` is a model file's path, or source text. Any other keyword is a constant or a training setting."""
        self.model, self.x_input, self.y_input, self.output = model, x_input, y_input, output
        self.random_state, self.device, self.dtype = random_state, device, dtype
        self._overrides = overrides

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._overrides}

    def set_params(self, **params: Any) -> Self:
        own = {name: params.pop(name) for name in self._get_param_names() if name in params}
        self._overrides = self._overrides | params
        super().set_params(**own)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Holds the model as a saved file. A model's own pickle asks for the one device that "auto" once chose."""
        state = dict(super().__getstate__())
        if "model_" in state:
            with TemporaryDirectory() as folder:
                self.model_.save(path := Path(folder, "model"))
                state["model_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            with TemporaryDirectory() as folder:
                (path := Path(folder, "model")).write_bytes(state["model_"])
                self.model_, self._seed = load(path, self.device), int(read_saved(path).state["run/seed"])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._declared(self.x_input).optional
        return tags

    def _request(self) -> Request:
        if isinstance(self.model, str) and "\n" in self.model:
            return Request(self.model)
        if is_saved_model(path := os.fspath(self.model)):
            raise CompileError(f"{path} is a saved model, but an estimator trains afresh; give it the model file")
        return Request(build.read_source(path), path)

    def _declared(self, name: str) -> Input:
        """For tags, which must not fail: whatever is wrong with the model, `fit` reports."""
        try:
            return outline_of(self._request()).inputs[name]
        except (Error, OSError, KeyError, TypeError):
            return Input()

    def _checked(self, X: Any, y: Any = "no_validation", **checks: Any) -> Any:
        """Only an optional input takes NaN. Once fitted, this reads no file."""
        if checks.setdefault("reset", True):
            self.__dict__.pop("model_", None)  # a fit that fails must not leave old weights with new columns
            self._finite = "allow-nan" if self._declared(self.x_input).optional else True
        return validate_data(
            self, X, y, accept_sparse="csr", dtype=UNCONVERTED, ensure_all_finite=self._finite, **checks
        )

    def _split_overrides(self, outline: Outline) -> tuple[dict[str, Any], dict[str, Any]]:
        """The constants, and the settings. None leaves the file's own value."""
        for name in self._overrides:
            if name not in (known := [*outline.consts, *SETTINGS]):
                hint = did_you_mean(name, known) or f"; its constants are {', '.join(outline.consts) or 'none'}"
                raise CompileError(f"the model has no constant or setting '{name}'{hint}")
        given = {name: value for name, value in self._overrides.items() if value is not None}
        return {name: given.pop(name) for name in outline.consts if name in given}, given

    def _fit(self, data: dict[str, Any], rank: Callable[[Program], Ranks]) -> Program:
        """All is checked before any training."""
        request, data = self._request(), {name: _as_rows(values) for name, values in data.items()}
        outline = outline_of(request)
        for name in data.keys() - outline.inputs:
            advice = "; x_input and y_input name those that take X and y" * (name in (self.x_input, self.y_input))
            raise Mismatch(f"the model has no input '{name}'; it has {', '.join(outline.inputs)}{advice}")
        consts, settings = self._split_overrides(outline)
        consts = build.with_sizes(Request(request.source, request.filename, build.as_sources(consts)), data)
        request = Request(request.source, request.filename, consts)
        program = pipeline.elaborated(request)
        self.output_, self._features = self._output_among(rank(program), program), self.x_input
        seed: Any = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        model = compile(request.source, self.device, seed, self.dtype, consts, filename=request.filename)
        for warning in model.warnings:
            warnings.warn(warning, stacklevel=3)
        try:
            self.history_ = model.fit(data, **settings)
        except DataError as error:
            raise Mismatch(f"n_samples={len(data[self.x_input])}, n_features={self.n_features_in_}: {error}") from None
        self.model_, self._seed = model, seed
        return program

    def _output_among(self, ranks: Ranks, program: Program) -> str:
        given = {self.x_input, *program.optional}
        usable = {
            name: rank
            for name, rank in ranks.items()
            if self.output in (None, name) and set(inputs_of(program.outputs[name])) <= given
        }
        best = [name for name, rank in usable.items() if rank == min(usable.values())]
        if len(best) > 1:
            raise Mismatch(f"the outputs {', '.join(best)} all suit a {type(self).__name__}; choose one with output=")
        if best:
            return best[0]
        listed = ", ".join(f"{name}: {node.type_text}" for name, node in program.outputs.items()) or "none"
        which = "no output" if self.output is None else f"no output '{self.output}'"
        raise Mismatch(
            f"the model has {which} that suits a {type(self).__name__} of this data "
            f"and needs only '{self.x_input}'; it has {listed}"
        )

    def _answer(self, X: Any) -> Array:
        check_is_fitted(self)
        # scikit-learn expects the same answer each time, also from a model that draws.
        return self.model_.predict({self._features: _as_rows(self._checked(X, reset=False))}, self._seed)[self.output_]


def _as_rows(values: Any) -> Any:
    """A sparse matrix is made dense a few rows at a time."""
    return LazyArray(values.tocsr(), lambda some: some.toarray(), is_sparse=True) if issparse(values) else values


def _rank_as_scores(node: Node) -> int:
    """Probabilities, then other scores, then a bare choice: each can stand in for the next."""
    if node.size > 1:
        return 0 if isinstance(node.op, Softmax) and not node.op.log else 2 if node.kind == REAL else 4
    return 1 if node.op == sigmoid else 3 if node.kind == REAL else 5


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Labels of any type go to a `class` or `binary` input, as their places in `classes_`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._declared(self.y_input).kind != "binary"
        return tags

    def fit(self, X: Any, y: Any, **inputs: Any) -> Self:
        """Keywords give the model's other inputs, such as each row's weight."""
        X, y = self._checked(X, y)
        check_classification_targets(y)
        self.classes_, codes = _codes(y, self._declared(self.y_input).optional)
        if len(self.classes_) < 2:
            raise Mismatch(f"a classifier needs at least two classes, but y has {len(self.classes_)} class")
        self._fit({**inputs, self.x_input: X, self.y_input: codes}, self._suitable)
        return self

    def _suitable(self, program: Program) -> Ranks:
        target, found = program.inputs[self.y_input], len(self.classes_)
        classes = target.kind.classes or 2
        if found > classes and target.kind == REAL:
            raise Mismatch(f"the input '{self.y_input}' is {target.type_text}, but a Classifier needs it to be a class")
        if found > classes:
            limit = "Only binary classification is supported. " * (classes == 2)  # scikit-learn's own words
            raise Mismatch(f"{limit}y has {found} classes, but the input '{self.y_input}' is {target.type_text}")

        def counted(node: Node) -> int:
            return (node.kind.classes or 2) if node.size == 1 else 0 if node.kind.classes else node.size

        return {name: _rank_as_scores(node) for name, node in program.outputs.items() if counted(node) == classes}

    def _scores(self, X: Any) -> Array:
        """A column for each of the model's classes, which may be more than y had."""
        answer = self._answer(X)
        scores = answer.reshape(len(answer), -1)
        if scores.dtype.kind == "i":
            return (scores == np.arange(max(scores.max() + 1, len(self.classes_)))).astype(np.float64)
        return self._as_probabilities(np.hstack([1 - scores, scores])) if scores.shape[1] == 1 else scores

    def _as_probabilities(self, scores: Array) -> Array:
        if (scores < 0).any() or not np.allclose(scores.sum(axis=1), 1, atol=1e-3):
            raise Mismatch(f"the output '{self.output_}' is not a probability; pass it through softmax or sigmoid")
        return scores

    def predict(self, X: Any) -> Array:
        best = self._scores(X)[:, : len(self.classes_)].argmax(axis=1)
        labels: Array = self.classes_[best]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        seen = self._as_probabilities(self._scores(X))[:, : len(self.classes_)]
        seen = np.maximum(seen, np.finfo(seen.dtype).tiny)
        shares: Array = seen / seen.sum(axis=1, keepdims=True)
        return shares


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts the output that has as many values as a row of y."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._declared(self.y_input).has_axes
        return tags

    def fit(self, X: Any, y: Any, **inputs: Any) -> Self:
        """Keywords give the model's other inputs, such as each row's weight."""
        X, y = self._checked(X, y, y_numeric=True, multi_output=self._declared(self.y_input).has_axes)
        self._row_shape = y.shape[1:]
        self._fit({**inputs, self.x_input: X, self.y_input: y}, self._suitable)
        return self

    def _suitable(self, program: Program) -> Ranks:
        size, outputs = math.prod(self._row_shape), program.outputs.items()
        return {name: int(node.kind != REAL) for name, node in outputs if node.size == size and not node.kind.classes}

    def predict(self, X: Any) -> Array:
        return self._answer(X).reshape(-1, *self._row_shape).astype(np.float64)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """Gives one output, flattened, as new features."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = [self.dtype]
        return tags

    def fit(self, X: Any, y: Any = None, **inputs: Any) -> Self:
        """y is used only if the model has an input for it. Keywords give the model's other inputs."""
        data, target = {**inputs, self.x_input: self._checked(X)}, self._declared(self.y_input)
        if y is not None and target.kind:
            is_label = target.kind != "real" and not target.has_axes
            data[self.y_input] = _codes(y, target.optional)[1] if is_label else y
        program = self._fit(data, lambda program: {name: place for place, name in enumerate(program.outputs)})
        self._n_features_out = program.outputs[self.output_].size
        return self

    def transform(self, X: Any) -> Array:
        return self._answer(X).reshape(-1, self._n_features_out).astype(self.dtype, copy=False)


def _codes(y: Any, is_optional: bool) -> tuple[Array, Array]:
    """The sorted labels, and each row's place among them. For an optional input, -1 stays: it is no label."""
    y = np.asarray(y)
    known, codes = y != -1 if is_optional else np.ones(y.shape, bool), np.full(y.shape, -1)
    labels, codes[known] = np.unique(y[known], return_inverse=True)
    return labels, codes
