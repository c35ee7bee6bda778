"""Where a network's embedding and its maps at each stride can be read."""

import math
from typing import NamedTuple

from nnet._support.errors import Error
from nnet.models.graph import INPUT, Graph


class Outlets(NamedTuple):
    """Numbers of layers. A pretrained backbone states them; in any other, they are worked out."""

    embedding: int | None = None
    maps: tuple[int, ...] = ()

    def embedding_node(self, graph: Graph) -> int:
        """By default, what the last layer with weights reads; or the output, if there is no
        head."""
        if self.embedding is not None or self.maps:
            return graph.end_of(self.maps[-1] if self.embedding is None else self.embedding)
        scorer = graph.scorer(graph.heads[0]) if graph.heads else None
        return graph.outputs[-1] if scorer is None else graph.nodes[scorer].inputs[0]

    def map_nodes(self, graph: Graph) -> list[int]:
        """By default, the last of each size on the way down to the smallest."""
        if self.maps:
            return list(map(graph.end_of, self.maps))
        last: dict[int, int] = {}  # by the pixels
        for number in graph.needed_by([self.embedding_node(graph)]):
            node, pixels = graph.nodes[number], math.prod(graph.shape(number)[1:-1])
            if (
                len(node.shape) == 4
                and node.section != INPUT
                and 1 < pixels <= min(last, default=pixels)
            ):
                last[pixels] = number
        if not last:
            raise Error("this network has no maps, only rows of numbers")
        return list(last.values())


def patches_of(graph: Graph, tokens: int) -> int:
    """The node of the map that a transformer's tokens were made from."""
    maps = [n for n in graph.ancestors(tokens) if len(graph.shape(n)) == 4]
    if not maps or math.prod(graph.shape(max(maps))[1:3]) > graph.shape(tokens)[1]:
        raise Error(f"layer {graph.nodes[tokens].name} gives neither a map nor the tokens of one")
    return max(maps)
