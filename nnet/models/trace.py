"""Traces a graph: to predict, to train, for a tape, and inside another trace."""

from collections.abc import Collection, Sequence
from functools import partial

from nnet.ir.operations import AddLoss
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.base import stream_of
from nnet.layers.heads import Softmax, by_channel
from nnet.layers.loss import head_of
from nnet.layers.tracing import LayerTrace, apply_layer, one_value
from nnet.models.graph import INPUT, Graph
from nnet.ops.gradients import record_gradients
from nnet.ops.value import Value, alias


class GraphTrace(LayerTrace):
    """A graph's forward operations, recorded, and the means to record its backward ones.

    It records all nodes or, with `ends`, only those that these need.
    """

    def __init__(
        self, graph: Graph, recorder: Recorder, x: Tensor, ends: Collection[int] = ()
    ) -> None:
        super().__init__(recorder)
        self.graph = graph
        self._at_heads: dict[int, Value] = {}  # where each loss joins the walk back
        with self.active():
            self.outputs = {INPUT: Value(x)}
            for number in graph.needed_by(ends) if ends else range(len(graph.nodes)):
                self._enter(number)
                self.outputs[number] = _output_of(graph, number, self.outputs)
                if head_of(graph.nodes[number].layer):
                    self._at_heads[number] = alias(self.outputs[graph.nodes[number].inputs[0]])

    def _enter(self, number: int) -> None:
        self.recorder.node, self.owner = number, self.graph.nodes[number].layer
        self.stream, self.draws = stream_of(self.owner, number), 0

    def tensors(self, numbers: Sequence[int]) -> list[Tensor]:
        return [self.outputs[number].tensor for number in numbers]

    def record_losses(
        self, targets: Tensor, scalars: Tensor, weight: float, wanted: Sequence[int] = ()
    ) -> list[Tensor | None]:
        """Adds `weight` times every head's losses to the step's, and records all gradients. Returns
        those of the `wanted` nodes."""
        reported = weight / max(1, len(self.graph.detectors))  # Darknet logs their mean

        def from_loss(number: int, _: Value) -> tuple[Value | None]:
            self._enter(number)
            head, (x,) = head_of(self.graph.nodes[number].layer), self._at_heads[number].inputs
            assert head is not None
            losses, dx = head.record_loss(x, Value(targets), weight)
            self.recorder.emit(AddLoss(losses.dense, scalars, reported))
            return (dx,)

        for number, joint in self._at_heads.items():
            joint.backward = partial(from_loss, number)
        found = self._gradients([(joint, joint) for joint in self._at_heads.values()], wanted)
        self._at_heads = {}  # they lead back to this trace, which would then never be dropped
        return found

    def record_gradients(
        self, ends: Sequence[int], wanted: Sequence[int], seeds: list[Tensor]
    ) -> list[Tensor | None]:
        """Records all gradients, starting from those of some outputs instead of from the losses."""
        with self.active():
            pairs = [(self.outputs[n], Value(seed)) for n, seed in zip(ends, seeds, strict=True)]
        return self._gradients(pairs, wanted)

    def _gradients(
        self, seeds: list[tuple[Value, Value]], wanted: Sequence[int]
    ) -> list[Tensor | None]:
        with self.active():
            found = record_gradients(seeds, [self.outputs[number] for number in wanted])
        return [None if gradient is None else gradient.tensor for gradient in found]


def _output_of(graph: Graph, number: int, outputs: dict[int, Value]) -> Value:
    node = graph.nodes[number]
    found = apply_layer(node.layer, [outputs[source] for source in node.inputs])
    return one_value(found, node.layer, outputs[INPUT].shape[0])


def logits_of(graph: Graph, x: Value) -> Value | tuple[Value, ...]:
    """In the current trace, the graph's outputs short of their softmaxes and losses."""
    ends: list[tuple[int, bool]] = []  # each with whether a softmax would flatten it
    for number in graph.detectors or graph.returned or graph.outputs[-1:]:
        is_flattened = False
        while number != INPUT and head_of((node := graph.nodes[number]).layer):
            number, is_flattened = node.inputs[0], isinstance(node.layer, Softmax)
        ends.append((number, is_flattened))
    outputs = {INPUT: x}
    for number in graph.needed_by([number for number, _ in ends]):
        outputs[number] = _output_of(graph, number, outputs)
    found = [by_channel(outputs[n]) if is_flattened else outputs[n] for n, is_flattened in ends]
    return found[0] if len(found) == 1 else tuple(found)


def outputs_of(graph: Graph, ends: Sequence[int], recorder: Recorder, x: Tensor) -> list[Tensor]:
    """Records inference, and returns the outputs of these nodes."""
    return GraphTrace(graph, recorder, x, ends).tensors(ends)


def losses_of(
    graph: Graph, recorder: Recorder, x: Tensor, targets: Tensor, scalars: Tensor, weight: float
) -> None:
    """Records a training pass, forward and backward."""
    GraphTrace(graph, recorder, x).record_losses(targets, scalars, weight)
