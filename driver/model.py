"""The Python interface."""

import os
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, Unpack

import numpy as np

from backpass.base.errors import DataError, Error
from backpass.base.functions import Array
from backpass.building import build
from backpass.building.arguments import checked_seed, whole_number
from backpass.building.energies import CHAINS, STEPS, Likelihood
from backpass.building.live_model import Built
from backpass.building.reopening import as_saved, check_opened, saved_labelling, saved_profile, saved_state
from backpass.building.sizes import sizes_from
from backpass.building.weight_files import WeightFile
from backpass.building.weights import copies, load_weights, set_weights, weight_names
from backpass.compiler.open_sizes import SizesNeeded
from backpass.compiler.pipeline import Request
from backpass.data.declared import tell
from backpass.data.intake import Data as Data
from backpass.data.intake import Values, arrays_of, in_form, validation_arrays, with_file_names, with_form_taken
from backpass.data.outputs import with_outputs
from backpass.data.tabular import Training
from backpass.runtime.core.dataset import by_input_name
from backpass.runtime.core.labels import ClassNames, Labelling
from backpass.runtime.core.loop import Progress
from backpass.runtime.core.run import Run
from backpass.runtime.devices import Device, find_device
from backpass.runtime.ranks.ending import failing_together
from backpass.runtime.running.chains import LogPartition
from backpass.runtime.running.turns import Turns
from backpass.runtime.saved import SavedModel, is_saved_model, read_saved, write_saved
from backpass.runtime.tables.encoding import Encoding
from backpass.runtime.tables.sources import FormOptions, is_table

if TYPE_CHECKING:
    from backpass.pictures.confusion import Confusion

P = ParamSpec("P")
T = TypeVar("T")


def _in_turn(method: Callable[Concatenate["Model", P], T]) -> Callable[Concatenate["Model", P], T]:
    """For every method that touches the state or the device."""

    @wraps(method)
    def waiting(self: "Model", /, *args: P.args, **keywords: P.kwargs) -> T:
        with self._turns:
            return method(self, *args, **keywords)

    return waiting


class Model:
    """A compiled model with its weights, which threads may share. `load` and `compile` make one."""

    def __init__(
        self,
        request: Request,
        device: Device,
        seed: int,
        state: dict[str, Array] | None = None,
        labelling: Labelling | None = None,
    ) -> None:
        self.device, self._request, self._seed = device, request, seed
        self._labelling, self._is_fitted = labelling, state is not None
        self._turns = Turns(survives_fork=device.opencl is None)
        self._waiting_for_sizes: list[WeightFile] = []
        self._made: Built | SizesNeeded
        try:
            self._made = Built(request, device, seed, state)
        except SizesNeeded as needed:
            self._made = needed
        if state is not None:
            check_opened(self._made, labelling)

    @property
    def _built(self) -> Built:
        if isinstance(self._made, SizesNeeded):
            sizes = " and ".join(f"'{size}'" for size in self._made.sizes)
            raise DataError(f"this model takes {sizes} from its training data; fit it first, or set them as constants")
        return self._made

    @property
    def _sized_request(self) -> Request:
        return self._made.request if isinstance(self._made, Built) else self._request

    @property
    def _run(self) -> Run:
        return self._built.run

    @property
    def warnings(self) -> list[str]:
        return self._made.warnings if isinstance(self._made, Built) else []

    @property
    def inputs(self) -> dict[str, str]:
        """Each input's type, by name."""
        if isinstance(self._made, SizesNeeded):
            return dict(self._made.inputs)
        return {name: str(port) for name, port in self._run.spec.inputs.items()}

    @property
    def score_names(self) -> dict[str, list[str]]:
        """For each output with a value for each class that has a label, the labels in that order."""
        return self._labelling.score_names() if self._labelling else {}

    @property
    def vocabulary(self) -> list[str]:
        """The token of each class, if the model was trained on a text file."""
        names = self._labelling
        return list(map(str, names.vocabulary)) if isinstance(names, ClassNames) and names.tokens else []

    @property
    @_in_turn
    def params(self) -> dict[str, Array]:
        """Copies of the parameters, in their declared shapes."""
        state = self._run.state
        if any(name not in state for name in self._run.spec.parameters):
            raise DataError("some initial values come from the training data; fit first (epochs=0 does only that)")
        return {name: np.array(state[name]) for name in self._run.spec.parameters}

    @property
    @_in_turn
    def weights(self) -> dict[str, Array]:
        """Copies of all that prediction depends on: the parameters, the states and the means of the data."""
        return copies(self._run.state, weight_names(self._built))

    @property
    def learns(self) -> bool:
        """Whether it has a `train` block or a `data_mean`."""
        return bool(self._run.spec.stages or self._run.spec.data_means)

    @property
    @_in_turn
    def is_finite(self) -> bool:
        """Whether every trained parameter is."""
        return self._run.weights_are_finite()

    @_in_turn
    def set_params(self, params: Values) -> None:
        """Replaces the named parameters, states and means of the data, or none if one does not fit."""
        set_weights(self._run, params)

    @_in_turn
    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Copies each value whose name the model has, from a saved model, a safetensors file or an .npz.

        A model that takes sizes from its data does so at its first `fit`.
        """
        if isinstance(self._made, Built):
            tell(load_weights(self._made, WeightFile.open(path)))
        else:
            self._waiting_for_sizes.append(WeightFile.open(path))

    def fit(
        self,
        data: Data | None = None,
        valid: Data | None = None,
        stage: str | None = None,
        progress: Callable[[Progress], object] | None = None,
        resume: bool = False,
        ranks: bool = False,
        **settings: Any,
    ) -> list[dict[str, Any]]:
        """Trains, and returns one dict for each epoch. Settings replace the model's own, for this call.

        With `resume`, it finishes the fit that was under way when the model was saved or interrupted.
        With `ranks`, all the processes of an MPI launch make this call with the same data, and split each batch.
        Here and in every method that takes data, `separator`, `decimal`, `encoding`, `header` and `missing` overrule
        a table's form.
        """
        data, valid = with_form_taken({} if data is None else data, valid, settings)
        history, reports = [], self._reports(data, valid, stage, progress is not None, resume, ranks, settings)
        with self._turns.only_fit(), failing_together() if ranks else nullcontext():
            try:
                for report in self._turns.each(reports):
                    if report.rows_done == report.rows:
                        history.append(report.entry)
                    if progress:
                        progress(report)
            finally:
                with self._turns:  # at once if the callback raises, so that the best weights are put in place
                    reports.close()
        return history

    def _reports(
        self,
        data: Data,
        valid: Data | None,
        stage: str | None,
        watched: bool,
        resume: bool,
        ranks: bool,
        settings: Values,
    ) -> Generator[Progress, None, None]:
        before = self._made, self._labelling
        try:
            arrays, held_out = self._meet(data, valid, settings)
            with closing(self._built.fit(arrays, held_out, stage, watched, resume, ranks, settings)) as reports:
                for report in reports:
                    self._is_fitted = True
                    yield report
            has_trained = self._run.spec.stages and settings.get("epochs") != 0
            if isinstance(self._labelling, Encoding) and is_table(data) and has_trained:
                from backpass.data.baseline import comparisons

                for line in comparisons(self._run, self._labelling, arrays, held_out, settings.get("holdout")):
                    tell(line)
        except Error:
            if isinstance(self._made, Built) and "run/stage" not in self._run.state:
                self._made, self._labelling = before  # a first fit that is refused fixes no size, column or label
            raise

    def _meet(self, data: Data, valid: Data | None, settings: Values) -> tuple[Values, Values | None]:
        """The rows as arrays. The first ones decide the open sizes, the labels, and a table's columns."""
        seed = self._run.count("seed") if isinstance(self._made, Built) else self._seed
        arrays, labelling = self._rows(data, training=Training([seed], valid is not None, settings))
        held_out = validation_arrays(self._sized_request, arrays, valid, labelling)
        if isinstance(self._made, SizesNeeded):
            consts = {**self._request.consts, **sizes_from(arrays, self._made)}
            self._made = Built(replace(self._request, consts=consts), self.device, self._seed)
            for file in self._waiting_for_sizes:
                tell(load_weights(self._made, file))
        if labelling and not self._labelling:
            self._labelling = with_outputs(self._built.request, labelling)
        return arrays, held_out

    def _rows(
        self, data: Data, wanted: Collection[str] | None = None, training: Training | None = None
    ) -> tuple[Values, Labelling | None]:
        arrays, labelling = arrays_of(self._sized_request, data, self._labelling, wanted, training)
        if self._is_fitted and labelling and not (self._labelling or labelling.is_plain):
            raise DataError("this model was trained on arrays, so its data may hold no labels, only numbers")
        return arrays, labelling

    def _with_labels(self, outputs: dict[str, Array]) -> dict[str, Array]:
        return self._labelling.with_labels(outputs) if self._labelling else outputs

    def _predicted_from(self) -> set[str] | None:
        routine = self._run.spec.predict
        return {key.partition("/")[0] for key in routine.reads} if routine else None

    def predict(self, data: Data, seed: int | None = None, **form: Unpack[FormOptions]) -> dict[str, Array]:
        """Each output whose inputs were given, with one row for each example, and classes as labels.

        For a folder of images, `file` has their names.
        """
        data = data if type(data) is dict and not form else in_form(data, form)
        built = self._built
        seed = built.seed_for_call(seed)
        if self._turns.refusal or not (outputs := built.repeated and built.repeated.answer(data, seed)):
            with self._turns:
                outputs = self._run.predict(self._rows(data, self._predicted_from())[0], seed)
                if repeated := self._built.repeated:
                    repeated.notice(data, seed, outputs)
        return with_file_names(data, self._with_labels(outputs))

    def predict_pieces(
        self, data: Data, seed: int | None = None, **form: Unpack[FormOptions]
    ) -> Iterator[dict[str, Array]]:
        """What `predict` gives, some rows at a time: for outputs that memory cannot hold."""
        data = in_form(data, form)
        return self._turns.each(self._pieces(data, self._built.seed_for_call(seed)))

    def _pieces(self, data: Data, seed: int) -> Iterator[dict[str, Array]]:
        first = 0
        for outputs in self._run.predict_pieces(self._rows(data, self._predicted_from())[0], seed):
            yield with_file_names(data, self._with_labels(outputs), first)
            first += max(map(len, outputs.values()), default=0)

    @_in_turn
    def evaluate(self, data: Data, seed: int | None = None, **form: Unpack[FormOptions]) -> dict[str, float]:
        """The last stage's loss, and each metric whose inputs were given."""
        data = in_form(data, form)
        return self._run.evaluate(self._rows(data)[0], checked_seed(seed))

    @_in_turn
    def gradients(self, data: Data, seed: int | None = None, **form: Unpack[FormOptions]) -> dict[str, Array]:
        """The last stage's gradients, with these rows as one training batch. Changes nothing."""
        data = in_form(data, form)
        return self._run.gradients(self._rows(data)[0], checked_seed(seed))

    @_in_turn
    def arrays(
        self,
        data: Data,
        names: Collection[str] | None = None,
        most_rows: int | None = None,
        **form: Unpack[FormOptions],
    ) -> dict[str, Array]:
        """The inputs that `predict` reads, or those named, as the model sees them: what ONNX takes for a table."""
        data = in_form(data, form)
        wanted = names or self._predicted_from() or set()
        rows = by_input_name(self._rows(data, wanted)[0], wanted)
        return {name: np.asarray(values[:most_rows]) for name, values in rows.items() if name in wanted}

    @_in_turn
    def confusion(
        self,
        data: Data,
        output: str | None = None,
        target: str | None = None,
        seed: int | None = None,
        **form: Unpack[FormOptions],
    ) -> "Confusion":
        """Counts the rows by their true class, the input `target`, and by the class that `output` predicts."""
        data = in_form(data, form)
        from backpass.pictures.confusion import count_confusion

        return count_confusion(self._run, self._rows(data)[0], self._labelling, output, target, checked_seed(seed))

    def explain(self, format: str = "text") -> str:
        """The forward pass, the derived backward pass and the update, as "text", "latex" or "html"."""
        from backpass.compiler.explain.formats import explain

        return explain(self._built.request, format)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from backpass.compiler.explain.notebook import notebook_view

        return notebook_view(self._sized_request)

    @_in_turn
    def export(self, path: str | os.PathLike[str], only: Collection[str] | None = None) -> None:
        """Writes a NumPy module (.py) or ONNX (.onnx) for all outputs or `only` some, or the weights (.safetensors)."""
        from backpass.export import export

        export(self._built, self._labelling, path, only)

    @_in_turn
    def sample(self, count: int = 64, steps: int = 1000, seed: int | None = None) -> dict[str, Array]:
        """The outputs that need no input, and each energy's units after so many rounds of Gibbs sampling."""
        count, steps = whole_number("count", count, 1), whole_number("steps", steps, 1)
        return self._with_labels(self._built.energies.sample(count, steps, self._built.seed_for_call(seed)))

    def generate(self, prompt: str = "", length: int = 500, temperature: float = 1, seed: int | None = None) -> str:
        """The prompt, and so many tokens that a language model draws after it. At temperature 0, the likeliest."""
        from backpass.data.sequences.writing import continued

        if not (isinstance(self._labelling, ClassNames) and self._labelling.tokens):
            raise DataError("only a model that was trained on a text file can write text")
        length, seed = whole_number("length", length, 1), self._built.seed_for_call(seed)
        return continued(self._run.spec, self.predict, self._labelling, prompt, length, temperature, seed)

    @_in_turn
    def log_partition(
        self,
        energy: str | None = None,
        method: str = "exact",
        chains: int = CHAINS,
        steps: int = STEPS,
        seed: int | None = None,
    ) -> LogPartition:
        """log Z, by enumeration ("exact") or by annealed importance sampling ("ais")."""
        chains, steps = whole_number("chains", chains, 2), whole_number("steps", steps, 1)
        return self._built.energies.log_partition(energy, method, chains, steps, checked_seed(seed))

    @_in_turn
    def likelihood(
        self, data: Data, chains: int = CHAINS, steps: int = STEPS, seed: int | None = None, **form: Unpack[FormOptions]
    ) -> list[Likelihood]:
        """The mean log-probability of these rows under each energy that `cd` or `pcd` fits: exact where it can be."""
        data = in_form(data, form)
        chains, steps = whole_number("chains", chains, 2), whole_number("steps", steps, 1)
        return self._built.energies.likelihood(self._rows(data)[0], chains, steps, checked_seed(seed))

    @_in_turn
    def save(self, path: str | os.PathLike[str], command: dict[str, Any] | None = None) -> None:
        """Writes one safetensors file, also from a `progress` callback. `command` is JSON to keep with it."""
        write_saved(path, replace(self._saved(), command=command or {}))

    def _saved(self) -> SavedModel:
        return as_saved(self._built, self._labelling)

    @_in_turn
    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy holds what a saved file would, and asks for the same device."""
        request = self._request
        schedule = request.profile.style if request.profile else None
        if isinstance(self._made, SizesNeeded):
            given = request.source, self.device.spec, self._seed, request.dtype, request.consts, schedule
            return compile, (*given, request.filename), {"_waiting_for_sizes": list(self._waiting_for_sizes)}
        saved = self._saved()
        state = {name: np.array(value) for name, value in saved.state.items()}
        return _opened, (replace(saved, state=state), self.device.spec, None, None, None, schedule)


def compile(
    source: str,
    device: str = "auto",
    seed: int | None = None,
    dtype: Any = None,
    consts: Values | None = None,
    schedule: str | None = None,
    filename: str = "<model>",
) -> Model:
    """Compiles a model's source text. The seed is 0 and the dtype float32, unless given."""
    request = Request(source, filename, build.as_sources(consts), dtype=build.dtype_name(dtype or "float32"))
    found = find_device(device)
    return Model(replace(request, profile=build.profile_of(found, schedule)), found, checked_seed(seed) or 0)


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    seed: int | None = None,
    dtype: Any = None,
    consts: Values | None = None,
    schedule: str | None = None,
) -> Model:
    """Opens a model file, or a saved model. A saved one keeps its own seed, dtype and constants, unless given."""
    if not is_saved_model(path):
        return compile(build.read_source(path), device, seed, dtype, consts, schedule, os.fspath(path))
    return _opened(read_saved(path), device, seed, dtype, consts, schedule)


def _opened(
    saved: SavedModel, device: str, seed: int | None, dtype: Any, consts: Values | None, schedule: str | None
) -> Model:
    consts = build.as_sources(saved.consts | dict(consts or {}))
    request = Request(saved.source, saved.filename, consts, dtype=build.dtype_name(dtype or saved.dtype))
    found, state = find_device(device), saved_state(saved, checked_seed(seed))
    return Model(
        replace(request, profile=saved_profile(saved, found, schedule)), found, 0, state, saved_labelling(saved)
    )
