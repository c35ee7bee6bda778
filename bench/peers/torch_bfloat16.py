"""PyTorch's bfloat16 as an oracle: the same arithmetic on every processor."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_any_only, tree_map_only

aten = torch.ops.aten
PRODUCTS = aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm


class SumInFloat32(TorchDispatchMode):
    """Multiplies bfloat16 as its instructions do. PyTorch's own code for processors without them
    would take minutes."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_narrow = tree_any_only(torch.Tensor, lambda x: x.dtype == torch.bfloat16, args)
        if not (is_narrow and func.overloadpacket in PRODUCTS):
            return func(*args, **(kwargs or {}))
        results = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **(kwargs or {}))
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, results)
