"""Opens an NNP file, and builds its networks and executors."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import kusari.functions as F
from kusari.autograd import Parameter, Variable
from kusari.links.chain import Chain
from kusari.nnp.archive import Archive
from kusari.nnp.editing import Draft, NnpNetworkPass
from kusari.nnp.fillers import Described, filled
from kusari.nnp.functions import check_supported, never_trained
from kusari.nnp.limits import Limits, NnpError, listed, unknown
from kusari.nnp.network import NnpNetwork
from kusari.nnp.planning import plan_of
from kusari.serializers.entries import name_of


def _data_names(entries: Any) -> list[tuple[str, str]]:
    return [(entry.variable_name, entry.data_name or entry.variable_name) for entry in entries]


class NnpExecutor(Chain):
    """A network as an executor runs it: by data names, and as often as the executor says.

    Attributes:
        network: The `NnpNetwork`.
        inputs: For each input, its name in the data.
        outputs: Likewise.
    """

    def __init__(self, network: NnpNetwork, executor: Any) -> None:
        super().__init__()
        with self.init_scope():
            self.network = network
        inputs, outputs = network.inputs, network.outputs
        self.inputs = {x: name for x, name in _data_names(executor.data_variable) if x in inputs}
        self.outputs = {
            y: name for y, name in _data_names(executor.output_variable) if y in outputs
        }
        if executor.need_back_propagation:
            raise NnpError(f"The executor {executor.name!r} back-propagates, which is unsupported.")
        self._times = max(executor.num_evaluations, 1)
        self._combine = executor.repeat_evaluation_type or "mean"
        if self._combine not in ("mean", "last", "std"):
            raise NnpError(f"repeat_evaluation_type is {self._combine!r}, not mean, last or std.")

    def forward(self, data: Mapping[str, Any]) -> dict[str, Variable]:
        given = {key: x for key, x in data.items() if key not in self.inputs.values()}
        given.update({x: data[name] for x, name in self.inputs.items() if name in data})
        runs = [self.network(given) for _ in range(self._times)]
        return {key: self._combined([run[n] for run in runs]) for n, key in self.outputs.items()}

    def _combined(self, ys: list[Variable]) -> Variable:
        if self._combine == "last" or (self._combine == "mean" and len(ys) == 1):
            return ys[-1]
        stacked = F.stack(ys)
        mean = F.mean(stacked, 0)
        return mean if self._combine == "mean" else F.sqrt(F.mean(F.square(stacked - mean), 0))


class NnpLoader:
    """Reads a ``.nnp`` archive or a bare ``.nntxt`` graph, without unpacking it to disk.

    Args:
        filepath: A path or a binary file object.
        parameters: A further ``.h5``, ``.protobuf`` or ``.nnp`` file, whose weights win.
        initialize_missing: Make the weights that no file holds from their initializers.
        extension: The format of `filepath`, where neither its name nor its contents tell.
        max_bytes: The limit on the unpacked size, and on any array that the graph asks for.
        max_text_bytes: The limit on the size of the graph's text, also once unrolled.
        max_nesting: The limit on the depth of messages, HDF5 groups and loops.
        max_functions: The limit on a network's length once its loops are unrolled.

    Attributes:
        parameters: The weights by name, which all networks from this loader share. Their
            ``requires_grad`` is the file's ``need_grad``.

    Raises:
        DamagedFileError: The file is cut short, altered or of another format.
        NnpError: It is beyond a limit.
    """

    def __init__(
        self,
        filepath: Any,
        *,
        parameters: Any = None,
        initialize_missing: bool = False,
        extension: str | None = None,
        max_bytes: int = Limits.max_bytes,
        max_text_bytes: int = Limits.max_text_bytes,
        max_nesting: int = Limits.max_nesting,
        max_functions: int = Limits.max_functions,
    ) -> None:
        self._limits = Limits(max_bytes, max_text_bytes, max_nesting, max_functions)
        self._source, self._initialize_missing = name_of(filepath), initialize_missing
        archive = Archive(self._limits)
        archive.read(filepath, extension)
        self._proto = archive.proto
        if parameters is not None:
            further = Archive(self._limits)
            further.read(parameters)
            archive.weights.update(further.weights)
        self._networks: dict[str, Any] = {}
        for network in self._proto.network:
            if self._networks.setdefault(network.name, network) != network:
                raise NnpError(f"{self._source} has two different networks named {network.name!r}.")
        if not self._networks and not archive.weights:
            raise NnpError(f"{self._source} holds neither a network nor weights.")
        self.parameters: dict[str, Parameter] = {}
        for name, (array, need_grad) in archive.weights.items():
            self.parameters[name] = Parameter(array, name=name)
            self.parameters[name].requires_grad = need_grad

    def get_network_names(self) -> list[str]:
        """Return the names of the file's networks."""
        return list(self._networks)

    def get_executor_names(self) -> list[str]:
        """Return the names of the file's executors."""
        return [executor.name for executor in self._proto.executor]

    def get_network(
        self,
        name: str | None = None,
        batch_size: int | None = None,
        callback: NnpNetworkPass | None = None,
    ) -> NnpNetwork:
        """Return a new network on this loader's weights.

        Args:
            name: By default the first executor's network, or the only one.
            batch_size: For the descriptions, in place of the file's. Calls may use any other.
            callback: The edits to make.

        Raises:
            NnpError: A function is unsupported, a weight is missing, or the graph is inconsistent.
        """
        return self._build(self._default_name() if name is None else name, batch_size, callback)

    def get_executor(self, name: str | None = None, batch_size: int | None = None) -> NnpExecutor:
        """Return the executor called `name`, or the first."""
        found = [each for each in self._proto.executor if name in (None, each.name)]
        if not found:
            raise unknown("executor", name or "at all", self.get_executor_names())
        self._limits.check("max_functions", found[0].num_evaluations, "num_evaluations")
        return NnpExecutor(self._build(found[0].network_name, batch_size, None, found[0]), found[0])

    def _default_name(self) -> str:
        names = [executor.network_name for executor in self._proto.executor[:1]]
        names = names or self.get_network_names()
        if not names:
            raise NnpError(f"{self._source} holds no network.")
        if len(names) > 1:
            raise NnpError(
                f"{self._source} has no executor. Name a network: it has {listed(names)}."
            )
        return str(names[0])

    @contextlib.contextmanager
    def _in_network(self, name: str) -> Iterator[None]:
        if name not in self._networks:
            raise unknown("network", name, self._networks)
        try:
            yield
        except NnpError as error:
            raise NnpError(f"Network {name!r} of {self._source}: {error}") from error.__cause__

    def _build(
        self, name: str, batch_size: int | None, callback: Any, executor: Any = None
    ) -> NnpNetwork:
        if batch_size is not None and operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        with self._in_network(name):
            plan = plan_of(self._networks[name], self._proto, self._limits, executor)
            shapes = [variable.shape for variable in plan.inputs()]
            if batch_size is not None and (not shapes or any(-1 in shape for shape in shapes)):
                plan.batch_size = int(batch_size)
            draft = Draft(plan, dict(self.parameters))
            if callback is not None:
                callback._apply(draft)
            plan.prune()
            if not plan.outputs:
                raise NnpError("No output is left.")
            check_supported(plan.steps)
            draft.fixed.update(never_trained(plan.steps))
            made = self._find_weights(draft)
            network = NnpNetwork(draft, self._limits)
        self.parameters.update(made)
        return network

    def _find_weights(self, draft: Draft) -> dict[str, Parameter]:
        """Check the draft's weights, and return those that had to be made."""
        wanted = [variable for variable in draft.plan.sources() if variable.is_parameter]
        missing = {each.name: each for each in wanted if each.name not in draft.scope}
        if missing and not self._initialize_missing:
            raise NnpError(
                f"There are no weights for {listed(missing)}. Give their file as parameters=, or "
                "pass initialize_missing=True to start them untrained."
            )
        for variable in missing.values():
            if min(variable.shape, default=1) < 1:
                raise NnpError(f"The weight {variable.name!r} has the shape {variable.shape}.")
        size = sum(4 * math.prod(variable.shape) for variable in missing.values())
        self._limits.check("max_bytes", size, "The size of the missing weights")
        made = {
            name: Parameter(filled(variable.initializer, variable.shape), name=name)
            for name, variable in missing.items()
        }
        draft.scope.update(made)
        for variable in wanted:
            parameter = draft.scope[variable.name]
            if parameter.shape != variable.shape:
                raise NnpError(
                    f"The weight {variable.name!r} has the shape {parameter.shape}, but the graph "
                    f"declares {variable.shape}."
                )
            if variable.initializer and not callable(parameter.initializer):
                parameter.initializer = Described(variable.initializer)
        return made
