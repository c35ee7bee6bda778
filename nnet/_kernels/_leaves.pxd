"""Declarations of _simd/leaves.h and _simd/machine.h, which document them."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

ctypedef ptrdiff_t index_t


cdef extern from "leaves.h" nogil:
    enum: PIECE_FLOATS, MOST_PIECES, WHOLE_PIECE

    ctypedef struct Lookahead:
        const float *pieces[MOST_PIECES]
        index_t count, position, pace

    ctypedef enum ActivationKind:
        LINEAR
    const char *ACTIVATION_NAMES[]

    ctypedef struct Operand:
        const float *data
        index_t pitch
        const float *scale
        const float *shift
        bint is_narrow

    ctypedef struct Pipeline:
        const float *scale
        const float *shift
        Operand addend
        ActivationKind activation
        Operand gate
        Operand partner
        bint for_variance

    ctypedef struct Span:
        const float *source
        index_t source_pitch
        float *result
        index_t result_pitch
        index_t pixels, channels
        index_t first_pixel, pixel_step, first_channel
        float *sums
        index_t sums_pitch
        bint starts_sums, source_is_far, result_is_far, source_is_narrow, result_is_narrow

    ctypedef struct Outlet:
        const Pipeline *pipeline
        Span span

    ctypedef struct ByteScale:
        float step, zero

    ctypedef struct Product:
        const float *a
        const index_t *a_rows
        const index_t *a_steps
        const float *b
        index_t b_pitch
        float *c
        const index_t *c_rows
        index_t rows, depth, columns
        bint accumulate
        const float *upcoming
        index_t upcoming_floats
        Lookahead *lookahead
        const ByteScale *row_scales
        const Outlet *outlet

    ctypedef void (*Multiplier)(const Product *) noexcept nogil

    enum: MOST_ROUNDED_COLUMNS

    ctypedef struct Rounding:
        const float *source
        const index_t *rows
        const index_t *runs
        index_t row_count, run_count, run_length
        const float *factors
        float *result
        index_t result_pitch
        bint dithers

    enum: BYTES_PAST_A_ROW

    ctypedef struct Quantizing:
        const float *source
        index_t source_pitch, rows, columns
        const float *factors
        uint8_t *result
        index_t result_pitch
        ByteScale *scales
        bint shares_scale

    ctypedef enum Opcode:
        ACTIVATION, SLOPE
    const char *OPCODE_NAMES[]

    ctypedef struct Instruction:
        pass

    ctypedef struct Register:
        float *data
        bint is_uniform

    ctypedef struct Tile:
        float *data
        index_t row_stride, column_stride, rows, columns

    ctypedef struct Scores:
        float *data
        index_t pitch, keys, queries, lead
        float *peaks

    ctypedef struct Blend:
        const float *source
        float *result
        index_t pitch, floats, count, first_source
        const index_t *starts
        const index_t *sources
        const float *weights

    ctypedef struct Windows:
        const float *patch
        const index_t *patch_cells
        const index_t *taps
        float *band
        const index_t *band_cells
        index_t cells, tap_count, channels

    ctypedef struct Winners:
        void *data
        index_t pitch
        bint wide

    ctypedef struct Block:
        const float *source
        index_t source_pitch
        float *result
        index_t result_pitch
        index_t rows, columns

    ctypedef struct Squares:
        float *data
        const index_t *squares
        index_t row, column

    ctypedef enum WinogradKind:
        F2X3, F4X3, F2X5, F4X5, F5X3

    ctypedef enum TransformKind:
        INPUT, FILTER, OUTPUT, OUTPUT_GRADIENT, FILTER_GRADIENT

    ctypedef struct Update:
        float *value
        const float *gradient
        float *velocity
        float *second_moment
        index_t count
        float rate, gradient_scale, decay, shrink, momentum
        float energy_momentum, energy_scale, epsilon
        bint nesterov

    ctypedef struct Leaves:
        const char *name
        int lanes
        int panel
        Multiplier multiply
        void quantize(const Quantizing *) noexcept nogil
        void round_rows(const Rounding *) noexcept nogil
        void round_columns(const Rounding *) noexcept nogil
        void add_squares(const Block *, bint) noexcept nogil
        void copy(const Block *) noexcept nogil
        void transpose(const Block *) noexcept nogil
        void pointwise(const Pipeline *, const Span *) noexcept nogil
        void interpret(const Instruction *, index_t, const Register *, index_t) noexcept nogil
        void read_tile(const Tile *, float *) noexcept nogil
        void write_tile(const Tile *, const float *) noexcept nogil
        void fold_rows(const Tile *, bint, double *) noexcept nogil
        void fold_columns(const Tile *, bint, double *) noexcept nogil
        void scale_rows(const Block *, const float *, index_t) noexcept nogil
        void add_row(const float *, float *, index_t) noexcept nogil
        void standardize(const Block *, float, float *) noexcept nogil
        void standardize_gradient(const Block *, const float *, const float *) noexcept nogil
        void softmax(const Block *, float) noexcept nogil
        void weigh_scores(const Scores *, float *, float *) noexcept nogil
        void score_gradients(const Scores *, const float *, const float *, float *) noexcept nogil
        void blend(const Blend *) noexcept nogil
        void weigh_windows(const Windows *, const float *, index_t, const Outlet *) noexcept nogil
        void sum_windows(const Windows *) noexcept nogil
        void correlate_windows(const Windows *, float *, index_t) noexcept nogil
        void max_windows(const Windows *, const Winners *) noexcept nogil
        void spread(const Block *, const Winners *, int) noexcept nogil
        void transform(WinogradKind, TransformKind, const Squares *, const Squares *, index_t,
                       index_t) noexcept nogil
        void dropout(const float *, float *, index_t, uint32_t, uint64_t, uint32_t,
                     float) noexcept nogil
        void uniform(float *, index_t, uint32_t, uint64_t) noexcept nogil
        void sgd(const Update *) noexcept nogil
        void adam(const Update *) noexcept nogil
        double sum_of_squares(const float *, index_t) noexcept nogil
        double spin(index_t) noexcept nogil


cdef extern from "machine.h" nogil:
    const bint HAS_OPENMP

    ctypedef struct Integers:
        Multiplier multiply_pairs, multiply_bytes
        float pair_speed, byte_speed
        bint sums_bytes_in_16_bits

    ctypedef struct InstructionSet:
        const char *name
        const Leaves *leaves
        Integers integers

    int thread_number()
    int supported_sets(InstructionSet *found)
    index_t take_task(uint64_t *range, bint from_front)
    uint64_t flush_denormals()
    void set_float_mode(uint64_t mode)


cdef inline index_t pieces(index_t total, index_t size) noexcept nogil:
    return (total + size - 1) // size


cdef inline index_t round_up(index_t count, index_t multiple) noexcept nogil:
    return pieces(count, multiple) * multiple


cdef inline index_t pairs_of(index_t terms) noexcept nogil:
    """The depth of a product that sums so many 16-bit terms."""
    return (terms + 1) // 2


cdef inline index_t rounded_row_pitch(const Leaves *leaves, index_t terms) noexcept nogil:
    """Room for what `round_rows` makes of a row: whole vectors of pairs, and the scale."""
    return round_up(pairs_of(terms) + 1, leaves.lanes)


cdef inline void look_afresh(Lookahead *lookahead) noexcept nogil:
    lookahead.count = lookahead.position = lookahead.pace = 0


cdef inline void look_at(Lookahead *lookahead, const float *start, index_t pitch, index_t rows,
                         index_t floats) noexcept nogil:
    """Adds rows of memory to the lookahead, as far as it has room."""
    cdef index_t row, piece, count = lookahead.count
    if floats == pitch:
        rows, floats = 1, rows * floats
    for row in range(rows):
        for piece in range(min(pieces(floats, PIECE_FLOATS), MOST_PIECES - count)):
            lookahead.pieces[count] = start + row * pitch + piece * PIECE_FLOATS
            count += 1
    lookahead.count = count


cdef inline void pace_over(Lookahead *lookahead, const Leaves *leaves, index_t rows,
                           index_t depth, index_t columns) noexcept nogil:
    """Spreads the fetching over products of this total size."""
    cdef index_t fours = pieces(rows, 8) * pieces(depth, 4) * pieces(columns, leaves.panel)
    lookahead.pace = min(<index_t>WHOLE_PIECE, pieces(lookahead.count * WHOLE_PIECE, fours + 1))
