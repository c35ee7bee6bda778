/* Evaluates a formula an instruction at a time, over registers that fit the first-level cache. */

INLINE vec truth(ivec mask) { return choose(mask, splat(1), splat(0)); }

/* The expression may use the operands a, b and c. */
#define EACH_ELEMENT(expression) \
    for (ptrdiff_t at = 0; at < floats; at += LANES) { \
        vec a = load(first + (at & moves[0])), b = load(second + (at & moves[1])); \
        vec c = load(third + (at & moves[2])); \
        (void)b, (void)c; \
        store(result + at, expression); \
    } \
    break

static void execute(const Instruction *instruction, const Register *registers, ptrdiff_t floats) {
    const ptrdiff_t *operands = instruction->operands;
    const float *first = registers[operands[0]].data, *second = registers[operands[1]].data;
    const float *third = registers[operands[2]].data;
    const ActivationKind kind = instruction->activation;
    float *result = registers[instruction->result].data;
    ptrdiff_t moves[3]; /* all ones, or zero for an operand that stays at its one vector */
    for (int n = 0; n < 3; n++) moves[n] = registers[operands[n]].is_uniform ? 0 : -1;
    switch (instruction->opcode) {
    case ADD: EACH_ELEMENT(a + b);
    case SUBTRACT: EACH_ELEMENT(a - b);
    case MULTIPLY: EACH_ELEMENT(a * b);
    case MULTIPLY_ADD: EACH_ELEMENT(a * b + c);
    case DIVIDE: EACH_ELEMENT(a / b);
    case POWER: EACH_ELEMENT(raised(a, b));
    case MAXIMUM: EACH_ELEMENT(maximum(a, b));
    case MINIMUM: EACH_ELEMENT(minimum(a, b));
    case LESS: EACH_ELEMENT(truth(a < b));
    case LESS_EQUAL: EACH_ELEMENT(truth(a <= b));
    case EQUAL: EACH_ELEMENT(truth(a == b));
    case NOT_EQUAL: EACH_ELEMENT(truth(a != b));
    case WHERE: EACH_ELEMENT(choose(a != 0, b, c));
    case NEGATIVE: EACH_ELEMENT(-a);
    case ABSOLUTE: EACH_ELEMENT(magnitude(a));
    case FLOOR: EACH_ELEMENT(round_down(a));
    case SQUARE_ROOT: EACH_ELEMENT(square_root(a));
    case EXP: EACH_ELEMENT(unbounded_exponential(a));
    case LOG: EACH_ELEMENT(logarithm(a));
    case SINE: EACH_ELEMENT(sine(a, 0));
    case COSINE: EACH_ELEMENT(sine(a, 1));
    case SOFTPLUS: EACH_ELEMENT(softplus(a));
    case ACTIVATION: EACH_ELEMENT(activation(kind, a));
    case SLOPE: EACH_ELEMENT(slope(kind, a));
    }
}

static void interpret(const Instruction *instructions, ptrdiff_t count, const Register *registers,
                      ptrdiff_t floats) {
    for (ptrdiff_t n = 0; n < count; n++) execute(instructions + n, registers, floats);
}
