"""Saves trips through memory by moving pointwise work into its neighbours.

Two rules do it all, forward and backward. Work joins the *store* of the operation that makes its
input, or else the *loads* of all that read its result, which is then never kept. A third rule
spares joins their copies. What no stage can hold is merged into formulas.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from nnet.backends.base import Backend
from nnet.engine.indexed import IndexedProgram
from nnet.engine.merge import merge_formulas, widen_narrow_stages
from nnet.ir import operations as op
from nnet.ir.activations import ACTIVATIONS
from nnet.ir.formulas import formula_of
from nnet.ir.tensor import Tensor

PLAIN = op.Stage()
LEAST_BAND_PIXELS = 128
# Their loads and stores accept some of a wider tensor's channels.
WINDOWED = (op.Convolve, op.InputGradient, op.FilterGradient, op.Pool, op.Unpool, op.Resize)
# Their results may have any strides between rows.
BY_ROWS = (op.AttendGradient, op.Multiply)


def prune(operations: list[op.Operation], keep: Collection[Tensor]) -> list[op.Operation]:
    """Drops operations that lead neither to `keep` nor to memory outside the program."""
    needed, kept = {tensor.root for tensor in keep}, []
    for operation in reversed(operations):
        if unread := [
            name for name in operation.optional if getattr(operation, name) not in needed
        ]:
            operation = replace(operation, **dict.fromkeys(unread))
        roots = [tensor.root for tensor in operation.writes]
        if not roots or any(root in needed or root.memory is not None for root in roots):
            needed.update(tensor.root for tensor in operation.reads)
            kept.append(operation)
    return kept[::-1]


def fuse(
    operations: list[op.Operation], keep: Collection[Tensor], backend: Backend
) -> list[op.Operation]:
    """Equivalent operations that the back end can run, in which the tensors of `keep` exist."""
    program = IndexedProgram(operations, keep, backend)
    _apply(_join_store, program)
    _apply(_join_loads, program)
    merge_formulas(program)
    _apply(_make_in_place, program)
    for position, operation in enumerate(program.operations):
        if isinstance(operation, op.Map) and operation.formula == formula_of(None):
            _write_in_place(program, position, operation)
    widen_narrow_stages(program)
    return [operation for operation in program.operations if operation]


def _apply(
    rule: Callable[[IndexedProgram, int, op.Pointwise], None], program: IndexedProgram
) -> None:
    for position, work in enumerate(program.operations):
        if isinstance(work, op.Pointwise) and program.can_fuse(work.result.stage):
            rule(program, position, work)


def _parts_used(stage: op.Stage) -> list[int]:
    used = (stage.scale, stage.shift, stage.addend, stage.activation != "linear", stage.sums)
    return [number for number, part in enumerate(used) if part]


def _compose(program: IndexedProgram, first: op.Stage, second: op.Stage) -> op.Stage | None:
    """One stage that does both, if their parts come in a stage's order."""
    in_order = max(_parts_used(first), default=-1) < min(_parts_used(second), default=5)
    if not (program.can_fuse(first) and in_order):
        return None
    parts = {name: part for name, part in vars(second).items() if part != getattr(PLAIN, name)}
    return replace(first, **parts)


def _join_store(program: IndexedProgram, position: int, work: op.Pointwise) -> None:
    stage = work.result.stage
    if _join_producer(program, position, work) or not stage.addend:
        return
    # A plain sum may join the producer of either term.
    if stage == op.Stage(addend=op.Affine(stage.addend.tensor)):
        swapped = op.Store(work.result.tensor, op.Stage(addend=op.Affine(work.x)))
        _join_producer(program, position, op.Pointwise(stage.addend.tensor, swapped))


def _join_producer(program: IndexedProgram, position: int, work: op.Pointwise) -> bool:
    x, only_sums = work.x, work.result.tensor is None
    if not program.is_temporary(x) or [tensor.root for tensor in work.reads].count(x) > 1:
        return False
    (origin,) = program.writers[x]
    producer = program.operations[origin]
    store = getattr(producer, "result", None)
    if not isinstance(store, op.Store) or store.tensor is not x:
        return False
    if work.result.stage.sums_by_image and not _can_keep_to_one_image(producer, x):
        return False
    stage = _compose(program, store.stage, work.result.stage)
    if stage is None or not (only_sums or program.readers[x] == {position}):
        return False

    # The joined operation runs at either one's position, if nothing is then read too early.
    operands = (tensor.root for tensor in work.reads if tensor is not x)
    results = (tensor.root for tensor in producer.writes)
    if all(writer < origin for root in operands for writer in program.writers[root]):
        place, vacated = origin, position
    elif all(reader >= position for root in results for reader in program.readers[root]):
        place, vacated = position, origin
    else:
        return False
    program.put(vacated, None)
    program.put(place, replace(producer, result=op.Store(work.result.tensor or x, stage)))
    return True


def _can_keep_to_one_image(producer: op.Operation, x: Tensor) -> bool:
    """Whether its bands can, and still be long enough to be quick."""
    is_large = math.prod(x.shape[1:-1]) >= LEAST_BAND_PIXELS
    return isinstance(producer, op.Pointwise) or (isinstance(producer, WINDOWED) and is_large)


def _join_loads(program: IndexedProgram, position: int, work: op.Pointwise) -> None:
    y, stage = work.result.tensor, work.result.stage
    if y is None or stage.sums or not program.is_temporary(y):
        return
    readers = program.readers[y]
    # Writing y and reading it back must not be fewer trips than reading its operands each time.
    operands = 1 + bool(stage.addend) + bool(stage.gate)
    if operands * len(readers) > operands + 1 + len(readers):
        return
    rewritten = {
        reader: _substitute(program, program.operations[reader], y, work) for reader in readers
    }
    plain = [o for o in rewritten.values() if isinstance(o, program.backend.plain_readers)]
    if any(isinstance(p, op.Load) and p.stage != PLAIN for o in plain for p in vars(o).values()):
        return
    if all(tensor.root is not y for reader in rewritten.values() for tensor in reader.reads):
        program.put(position, None)
        for reader, operation in rewritten.items():
            program.put(reader, operation)


def _substitute(program: IndexedProgram, reader: Any, y: Tensor, work: op.Pointwise) -> Any:
    """The reader, with `work` in place of its result y wherever it can take that."""
    x, stage = work.x, work.result.stage
    rescaling = op.Stage(stage.scale, stage.shift)

    def operand(affine: op.Affine | None, slope_of: str = "linear") -> op.Affine | None:
        same_slope = ACTIVATIONS[slope_of].slope_from_output and replace(
            rescaling, activation=slope_of
        )
        if affine == op.Affine(y) and stage in (rescaling, same_slope):
            return op.Affine(x, stage.scale, stage.shift)
        if affine and affine.tensor is y and stage == PLAIN:
            return replace(affine, tensor=x)
        return affine

    def operands(own: op.Stage) -> op.Stage:
        if not program.can_fuse(own):
            return own
        addend, partner = operand(own.addend), operand(own.partner)
        return replace(own, addend=addend, gate=operand(own.gate, own.activation), partner=partner)

    def access(part: op.Load | op.Store) -> op.Load | op.Store:
        own = operands(part.stage)
        both = (
            _compose(program, stage, own)
            if isinstance(part, op.Load) and part.tensor is y
            else None
        )
        return op.Load(x, both) if both else replace(part, stage=own)

    parts = {k: access(v) for k, v in vars(reader).items() if isinstance(v, op.Load | op.Store)}
    reader = replace(reader, **parts)
    if isinstance(reader, op.Pointwise) and reader.x is y and program.can_fuse(reader.result.stage):
        both = _compose(program, stage, reader.result.stage)
        return replace(reader, x=x, result=replace(reader.result, stage=both)) if both else reader
    return reader


def _make_in_place(program: IndexedProgram, position: int, work: op.Pointwise) -> None:
    """Has a tensor made in the place that a plain copy would put it."""
    x, place = work.x, work.result.tensor
    if work.result.stage != PLAIN or place is None or place.base is None:
        return
    if x.base is not None or x.memory is not None or x in program.keep:
        return
    users = [program.operations[user] for user in program.readers[x] | program.writers[x]]
    views = [t for user in users for t in (*user.reads, *user.writes) if t.root is x]
    if all(_takes_strides(user, x) for user in users) and not any(v.is_reshaped for v in views):
        program.put(position, None)
        for index in (program.readers, program.writers):
            index[place.root] |= index.pop(x)
        x.base = place


def _write_in_place(program: IndexedProgram, position: int, copy: op.Map) -> None:
    """Has a result that is only copied into part of a larger tensor written there at once."""
    (x,), place = copy.inputs, copy.result
    is_part = x.shape == place.shape and place.size < place.root.size and place.strides[-1:] == (1,)
    if not (is_part and program.is_temporary(x.root) and program.readers[x.root] == {position}):
        return
    (origin,) = program.writers[x.root]
    producer, whole = program.operations[origin], place.root
    others = (program.operations[writer] for writer in program.writers[whole])
    if any(t.size == whole.size for other in others for t in other.writes if t.root is whole):
        return  # a filling with zeros, which must come first
    names = [name for name in producer.outputs if getattr(producer, name) is x]
    if type(producer) in BY_ROWS and names and names[0] not in producer.optional:
        program.put(position, None)
        program.put(origin, replace(producer, **{names[0]: place}))


def _takes_strides(operation: op.Operation, x: Tensor) -> bool:
    if isinstance(operation, op.Pointwise):
        return True
    is_filters = any(
        isinstance(part, Tensor) and part.root is x for part in vars(operation).values()
    )
    return isinstance(operation, WINDOWED) and not is_filters
