"""Merges chains of elementwise work into formulas, which make one pass through memory."""

from dataclasses import replace

from nnet.engine.indexed import IndexedProgram
from nnet.ir import operations as op
from nnet.ir.formulas import INPUT, SLOPE, Formula, Term
from nnet.ir.tensor import Tensor

MOST_TERMS = 64
MOST_REPEATED_FUNCTIONS = 6  # in a formula that several readers each compute for themselves
LEAST_STAGE_CHANNELS = 8  # a stage has a pixel in each vector, and wastes it on fewer


def merge_formulas(program: IndexedProgram) -> None:
    """A stage becomes a formula only beside one, so chains grow in both directions from those."""
    if any(isinstance(operation, op.Map) for operation in program.operations):
        positions = range(len(program.operations))
        for position in (*positions, *reversed(positions)):
            _move_into_readers(program, position)


def widen_narrow_stages(program: IndexedProgram) -> None:
    for position, work in enumerate(program.operations):
        is_narrow = isinstance(work, op.Pointwise) and work.x.shape[-1] < LEAST_STAGE_CHANNELS
        if is_narrow and (formula := _as_map(program, work)):
            program.put(position, formula)


def _move_into_readers(program: IndexedProgram, position: int) -> None:
    operation = program.operations[position]
    if not isinstance(operation, op.Map | op.Pointwise):
        return
    y = operation.writes[0]
    places = sorted(program.readers[y]) if program.is_temporary(y) else []
    chain = [operation, *(program.operations[place] for place in places)]
    if not places or not any(isinstance(each, op.Map) for each in chain):
        return
    work, *readers = (_as_map(program, each) for each in chain)
    if work is None or work.reduction or not _is_worth_repeating(work, len(readers)):
        return
    merged = [_merged(work, reader) if reader else None for reader in readers]
    if all(merged):
        program.put(position, None)
        for place, reader in zip(places, merged, strict=True):
            program.put(place, reader)


def _is_worth_repeating(work: op.Map, readers: int) -> bool:
    """Whether reading its operands each time makes no more trips than writing its result."""
    operands = sum(tensor.size == work.result.size for tensor in work.inputs)
    is_short = len(work.formula) - len(work.inputs) <= MOST_REPEATED_FUNCTIONS
    return readers == 1 or (is_short and operands * readers <= operands + 1 + readers)


def _merged(work: op.Map, reader: op.Map) -> op.Map | None:
    y, writer = work.result, _FormulaWriter()
    reads_a_view = any(tensor.root is y and tensor is not y for tensor in reader.inputs)
    if reads_a_view or y.shape != reader.shape:  # a broadcast would compute each element again
        return None
    inner = writer.include(work.formula, [writer.input(tensor) for tensor in work.inputs])
    writer.include(reader.formula, [inner if t is y else writer.input(t) for t in reader.inputs])
    if len(writer.terms) > MOST_TERMS:
        return None
    return replace(reader, formula=tuple(writer.terms), inputs=tuple(writer.inputs))


def _as_map(program: IndexedProgram, operation: op.Operation) -> op.Map | None:
    if isinstance(operation, op.Pointwise) and not operation.result.stage.sums:
        operation = _stage_as_map(operation)
    return (
        operation if isinstance(operation, op.Map) and program.can_fuse(operation.formula) else None
    )


def _stage_as_map(work: op.Pointwise) -> op.Map:
    stage, writer = work.result.stage, _FormulaWriter()
    value = writer.affine(op.Affine(work.x, stage.scale, stage.shift))
    if stage.addend:
        value = writer.apply("add", value, writer.affine(stage.addend))
    if stage.gate:
        slope = writer.apply(stage.activation + SLOPE, writer.affine(stage.gate))
        writer.apply("multiply", value, slope)
    elif stage.activation != "linear":
        writer.apply(stage.activation, value)
    formula, inputs = tuple(writer.terms), tuple(writer.inputs)
    return op.Map(formula, inputs, work.x.shape, work.writes[0], origin=work.origin)


class _FormulaWriter:
    """Its methods return the number of a term. A term that is already there is not added again."""

    def __init__(self) -> None:
        self.inputs: dict[Tensor, int] = {}
        self.terms: dict[Term, int] = {}

    def apply(self, function: str, *operands: int) -> int:
        return self.terms.setdefault(Term(function, operands), len(self.terms))

    def input(self, tensor: Tensor) -> int:
        return self.apply(INPUT, self.inputs.setdefault(tensor, len(self.inputs)))

    def affine(self, part: op.Affine) -> int:
        operands = [self.input(t) for t in (part.tensor, part.scale, part.shift) if t]
        if part.scale:
            return self.apply("multiply_add" if part.shift else "multiply", *operands)
        return self.apply("add", *operands) if part.shift else operands[0]

    def include(self, formula: Formula, inputs: list[int]) -> int:
        numbers: list[int] = []
        for function, operands in formula:
            if function == INPUT:
                numbers.append(inputs[operands[0]])
            else:
                numbers.append(self.apply(function, *(numbers[n] for n in operands)))
        return numbers[-1]
