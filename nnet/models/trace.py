"""The functions that the engine compiles for a graph: to predict, to train, and for a tape."""

from collections.abc import Callable, Collection, Mapping, Sequence

from nnet.engine.tape import Numbered
from nnet.ir.operations import AddLoss
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.array_code import record_layer
from nnet.layers.base import check_parameters, stream_of
from nnet.layers.loss import head_of
from nnet.models.graph import INPUT, Graph, Node


class Trace:
    """A graph's forward operations, recorded, and the means to record its backward ones."""

    def __init__(
        self, graph: Graph, recorder: Recorder, x: Tensor, ends: Collection[int] = ()
    ) -> None:
        """Records all nodes or, with `ends`, only those that these need."""
        self.graph, self.recorder = graph, recorder
        self.outputs = {INPUT: x}
        self.gradients: dict[int, Tensor] = {}
        self._backwards: dict[int, Backward] = {}
        for number in graph.needed_by(ends) if ends else range(len(graph.nodes)):
            node = self._enter(number, backward=False)
            inputs = [self.outputs[source] for source in node.inputs]
            check_parameters(node.layer, *(x.shape for x in inputs))
            self.outputs[number], self._backwards[number] = record_layer(
                node.layer, recorder, inputs
            )

    def record_backward(self, targets: Tensor, scalars: Tensor, weight: float) -> None:
        """Adds `weight` times every head's losses to the step's, and records all gradients."""
        reported = weight / max(1, len(self.graph.detectors))  # Darknet logs their mean
        for number in reversed(range(len(self.graph.nodes))):
            node = self._enter(number, backward=True)
            if head := head_of(node.layer):
                x = self.outputs[node.inputs[0]]
                losses, dx = head.record_loss(self.recorder, x, targets, weight)
                self.recorder.emit(AddLoss(losses, scalars, reported))
                self._contribute(node.inputs[0], dx)
            self._pass_back(number)

    def record_gradients(self, seeds: Mapping[int, Tensor]) -> None:
        """Records all gradients, starting from those of some outputs instead of from the losses."""
        self.gradients |= seeds
        for number in reversed(self._backwards):
            self._enter(number, backward=True)
            self._pass_back(number)

    def _enter(self, number: int, backward: bool) -> Node:
        """Tells the recorder whose operations come next."""
        node, recorder = self.graph.nodes[number], self.recorder
        recorder.node, recorder.backward = number, backward
        recorder.stream = stream_of(node.layer, number)
        return node

    def _pass_back(self, number: int) -> None:
        if number in self.gradients:
            dxs = self._backwards[number](self.gradients[number])
            for source, dx in zip(self.graph.nodes[number].inputs, dxs, strict=True):
                self._contribute(source, dx)

    def _contribute(self, number: int, gradient: Tensor) -> None:
        """Forks sum their gradients here, so that no layer has to know of them."""
        earlier = self.gradients.get(number)
        self.gradients[number] = self.recorder.add(gradient, earlier) if earlier else gradient


def outputs_of(graph: Graph, ends: Sequence[int], recorder: Recorder, x: Tensor) -> list[Tensor]:
    """Records inference, and returns the outputs of these nodes."""
    outputs = Trace(graph, recorder, x).outputs
    return [outputs[number] for number in ends]


def losses_of(
    graph: Graph, recorder: Recorder, x: Tensor, targets: Tensor, scalars: Tensor, weight: float
) -> None:
    """Records a training pass, forward and backward."""
    Trace(graph, recorder, x).record_backward(targets, scalars, weight)


def outputs_and_backward(
    graph: Graph, ends: Sequence[int], kept: Sequence[int], recorder: Recorder, x: Tensor
) -> tuple[Numbered, Callable[[Numbered], dict[int, Tensor | None]]]:
    """Records a pass to `ends`. The function that it returns records the way back to `kept`."""
    trace = Trace(graph, recorder, x, (*ends, *kept))

    def record_backward(seeds: Numbered) -> dict[int, Tensor | None]:
        trace.record_gradients(seeds)
        return {number: trace.gradients.get(number) for number in kept}

    return {number: trace.outputs[number] for number in (*ends, *kept)}, record_backward
