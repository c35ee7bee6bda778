"""Attention, a block of queries by a block of keys at a time, so that scores stay in the cache.

The scores lie transposed, a row for each key. The backward pass computes them again.
"""

from libc.float cimport FLT_MAX
from libc.string cimport memcpy, memset

from nnet._kernels._kernel cimport Machine
from nnet._kernels._leaves cimport (
    Block, Scores, Tile, index_t, look_afresh, look_at, pace_over, pieces, round_up,
)
from nnet._kernels._matrices cimport MatrixKernel, Stack, Tables, element, flipped
from nnet._kernels._stage cimport Range, block


# Rows of vectors in scratch.
cdef struct Rows:
    index_t start, pitch, width
    Tables tables


cdef class AttentionKernel(MatrixKernel):
    """What both directions share. A *head* is one head of one image."""

    cdef Stack q, k, v, bias, y, normalizers
    cdef index_t heads, queries, keys, query_block, query_blocks, key_block
    cdef bint causal
    cdef float scale
    cdef Rows packed_k, packed_v, scaled_q, transposed_q, scores

    def __init__(self, Machine machine, operation, y, blocks):
        MatrixKernel.__init__(self, machine)
        q, k, v, bias, self.causal = operation.inputs
        leading, (self.queries, width), (self.keys, v_width) = q.shape[:2], q.shape[2:], v.shape[2:]
        self.heads, self.scale = leading[0] * leading[1], width**-0.5
        self.query_block, self.key_block = blocks
        self.query_blocks = pieces(self.queries, self.query_block)
        self.q, self.k = self.stack(q, leading), self.stack(k, leading)
        self.v, self.y = self.stack(v, leading), self.stack(y, leading)
        self.normalizers = self.stack(operation.normalizers, leading)
        if bias is not None:
            self.bias = self.stack(bias, leading)
            self.bias.row_stride *= bias.shape[2] > 1
        self.packed_k, self.packed_v = self.rows(self.keys, width), self.rows(self.keys, v_width)
        self.scaled_q = self.rows(self.query_block, width)
        self.transposed_q = self.rows(width, self.query_block)
        self.scores = self.rows(self.key_block, self.query_block)

    cdef Rows rows(self, index_t count, index_t width) except *:
        cdef index_t pitch = self.pitch_for(width)
        return Rows(self.reserve_scratch(count * pitch), pitch, width,
                    self.tables(count, pitch, width, 1))

    cdef float *at(self, const Rows *rows, index_t row) noexcept nogil:
        return self.scratch() + rows.start + row * rows.pitch

    cdef Block reading(self, const Stack *stack, index_t head, Range tokens, index_t width,
                       const Rows *rows) noexcept nogil:
        return Block(element(stack, head, tokens.start, 0), stack.row_stride, self.at(rows, 0),
                     rows.pitch, tokens.count, width)

    cdef void write(self, const Rows *rows, const Stack *stack, index_t head, Range tokens,
                    const float *factors, index_t factor_step) noexcept nogil:
        cdef Block part = Block(self.at(rows, 0), rows.pitch, element(stack, head, tokens.start, 0),
                                stack.row_stride, tokens.count, rows.width)
        self.leaves.scale_rows(&part, factors, factor_step)

    cdef void load_keys(self, index_t head) noexcept nogil:
        cdef Range keys = Range(0, self.keys)
        cdef Block part = self.reading(&self.k, head, keys, self.packed_k.width, &self.packed_k)
        self.leaves.copy(&part)
        part = self.reading(&self.v, head, keys, self.packed_v.width, &self.packed_v)
        self.leaves.copy(&part)

    cdef void load_queries(self, index_t head, Range queries) noexcept nogil:
        cdef Block part = self.reading(&self.q, head, queries, self.scaled_q.width, &self.scaled_q)
        self.leaves.scale_rows(&part, &self.scale, 0)
        part = Block(part.result, part.result_pitch, self.at(&self.transposed_q, 0),
                     self.transposed_q.pitch, part.rows, part.columns)
        self.leaves.transpose(&part)

    cdef void announce_queries(self, const Stack *stack, index_t width,
                               index_t number) noexcept nogil:
        """Adds a block of queries to the lookahead. Blocks are numbered through all heads."""
        cdef Range queries = block(number % self.query_blocks, self.query_block, self.queries)
        if number < self.heads * self.query_blocks:
            look_at(self.lookahead(), element(stack, number // self.query_blocks, queries.start, 0),
                    stack.row_stride, queries.count, width)

    cdef void announce_keys(self, const Stack *stack, index_t width, index_t number) noexcept nogil:
        """Adds as large a share of a head's keys as this block is of its queries."""
        cdef Range queries = block(number % self.query_blocks, self.query_block, self.queries)
        cdef index_t first = queries.start * self.keys // self.queries
        cdef index_t stop = (queries.start + queries.count) * self.keys // self.queries
        if number < self.heads * self.query_blocks:
            look_at(self.lookahead(), element(stack, number // self.query_blocks, first, 0),
                    stack.row_stride, stop - first, width)

    cdef void look_past(self, index_t number) noexcept nogil:
        """Starts the lookahead with the next block's queries, and some of the next head's keys."""
        look_afresh(self.lookahead())
        self.announce_queries(&self.q, self.packed_k.width, number + 1)
        self.announce_keys(&self.k, self.packed_k.width, number + self.query_blocks)
        self.announce_keys(&self.v, self.packed_v.width, number + self.query_blocks)

    cdef index_t key_blocks(self, Range queries) noexcept nogil:
        """How many these queries can see."""
        cdef index_t stop = queries.start + queries.count if self.causal else self.keys
        return pieces(min(stop, self.keys), self.key_block)

    cdef Scores score(self, index_t head, Range queries, Range keys, float *peaks) noexcept nogil:
        cdef float *scores = self.at(&self.scores, 0)
        cdef Block bias
        if self.bias.data:
            bias = self.reading(&self.bias, head, queries, keys.count, &self.scores)
            bias.source += keys.start
            self.leaves.transpose(&bias)
        self.multiply(self.at(&self.packed_k, keys.start), self.packed_k.tables,
                      self.at(&self.transposed_q, 0), self.transposed_q.pitch,
                      scores, self.scores.tables, keys.count, self.packed_k.width, queries.count,
                      self.bias.data != NULL)
        return Scores(scores, self.scores.pitch, keys.count, queries.count,
                      queries.start - keys.start if self.causal else keys.count, peaks)


cdef class Attend(AttentionKernel):
    """A task is a block of one head's queries."""

    cdef Rows sums, by_query  # the latter has peaks, totals and corrections

    def __init__(self, Machine machine, operation, blocks):
        AttentionKernel.__init__(self, machine, operation, operation.result, blocks)
        self.sums = self.rows(self.query_block, self.packed_v.width)
        self.by_query = self.rows(3, self.query_block)
        self.tasks = self.heads * self.query_blocks

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t head = task // self.query_blocks, number
        cdef Range queries = block(task % self.query_blocks, self.query_block, self.queries), keys
        cdef float *peaks = self.at(&self.by_query, 0)
        cdef float *totals = self.at(&self.by_query, 1)
        cdef float *corrections = self.at(&self.by_query, 2)
        cdef float *sums = self.at(&self.sums, 0)
        cdef Block earlier = Block(sums, self.sums.pitch, sums, self.sums.pitch, queries.count,
                                   self.sums.width)
        cdef Scores scores
        if previous < 0 or previous // self.query_blocks != head:
            self.load_keys(head)
        self.load_queries(head, queries)
        self.look_past(task)
        self.announce_queries(&self.y, self.sums.width, task)
        pace_over(self.lookahead(), self.leaves, 2 * self.keys, self.sums.width, queries.count)
        for number in range(round_up(queries.count, self.leaves.lanes)):
            peaks[number], totals[number] = -FLT_MAX, 0
        for number in range(self.key_blocks(queries)):
            keys = block(number, self.key_block, self.keys)
            scores = self.score(head, queries, keys, peaks)
            self.leaves.weigh_scores(&scores, totals, corrections)
            if number:
                self.leaves.scale_rows(&earlier, corrections, 1)
            self.multiply(scores.data, flipped(self.scores.tables),
                          self.at(&self.packed_v, keys.start), self.packed_v.pitch,
                          sums, self.sums.tables, queries.count, keys.count, self.sums.width,
                          number > 0)
        for number in range(queries.count):
            totals[number] = 0 if totals[number] == 0 else 1 / totals[number]
        self.write(&self.sums, &self.y, head, queries, totals, 1)
        for number in range(2):
            memcpy(element(&self.normalizers, head, number, queries.start),
                   self.at(&self.by_query, number), queries.count * sizeof(float))


cdef class AttendGradient(AttentionKernel):
    """A task is a head, since all of its queries add to the gradients of its keys and values.

        by_share = dy vᵀ,  by_score = share * (by_share - Σ dy y)
        dv = shareᵀ dy,  dk = by_scoreᵀ q scale,  dq = by_score k scale
    """

    cdef Stack dy, dq, dk, dv, by_score
    cdef Rows packed_dy, transposed_dy, transposed_y, gradients, q_sums, k_sums, v_sums
    cdef Rows by_query  # peaks, inverse totals, and Σ dy y

    def __init__(self, Machine machine, operation, blocks):
        AttentionKernel.__init__(self, machine, operation, operation.y, blocks)
        leading, width, v_width = operation.y.shape[:2], self.packed_k.width, self.packed_v.width
        self.dy, self.dq = self.stack(operation.dy, leading), self.stack(operation.dq, leading)
        self.dk, self.dv = self.stack(operation.dk, leading), self.stack(operation.dv, leading)
        if operation.by_score is not None:
            self.by_score = self.stack(operation.by_score, leading)
        self.packed_dy = self.rows(self.query_block, v_width)
        self.transposed_dy = self.rows(v_width, self.query_block)
        self.transposed_y = self.rows(v_width, self.query_block)
        self.gradients = self.rows(self.key_block, self.query_block)
        self.q_sums = self.rows(self.query_block, width)
        self.k_sums, self.v_sums = self.rows(self.keys, width), self.rows(self.keys, v_width)
        self.by_query = self.rows(3, self.query_block)
        self.tasks = self.heads

    cdef void perform(self, index_t head, index_t previous) noexcept nogil:
        cdef index_t outer, inner
        cdef Range queries
        cdef float one = 1
        self.load_keys(head)
        memset(self.at(&self.k_sums, 0), 0, self.keys * self.k_sums.pitch * sizeof(float))
        memset(self.at(&self.v_sums, 0), 0, self.keys * self.v_sums.pitch * sizeof(float))
        if self.by_score.data and self.causal:
            memset(element(&self.by_score, head, 0, 0), 0, self.queries * self.keys * sizeof(float))
        for outer in range(self.query_blocks):
            queries = block(outer, self.query_block, self.queries)
            self.load_queries(head, queries)
            self.load_gradient(head, queries)
            self.look_past(head * self.query_blocks + outer)
            pace_over(self.lookahead(), self.leaves, 5 * self.keys, self.q_sums.width,
                      queries.count)
            for inner in range(self.key_blocks(queries)):
                self.add_block(head, queries, block(inner, self.key_block, self.keys))
            self.write(&self.q_sums, &self.dq, head, queries, &self.scale, 0)
        self.write(&self.k_sums, &self.dk, head, Range(0, self.keys), &one, 0)
        self.write(&self.v_sums, &self.dv, head, Range(0, self.keys), &one, 0)

    cdef void look_past(self, index_t number) noexcept nogil:
        AttentionKernel.look_past(self, number)
        self.announce_queries(&self.dy, self.packed_v.width, number + 1)
        self.announce_queries(&self.y, self.packed_v.width, number + 1)
        self.announce_queries(&self.dq, self.packed_k.width, number)
        self.announce_keys(&self.dk, self.packed_k.width, number)
        self.announce_keys(&self.dv, self.packed_v.width, number)

    cdef void load_gradient(self, index_t head, Range queries) noexcept nogil:
        cdef index_t width = self.packed_v.width, n
        cdef float *by_mean = self.at(&self.by_query, 2)
        cdef const float *dy = self.at(&self.transposed_dy, 0)
        cdef const float *y = self.at(&self.transposed_y, 0)
        cdef Block part = self.reading(&self.dy, head, queries, width, &self.packed_dy)
        self.leaves.copy(&part)
        part = self.reading(&self.dy, head, queries, width, &self.transposed_dy)
        self.leaves.transpose(&part)
        part = self.reading(&self.y, head, queries, width, &self.transposed_y)
        self.leaves.transpose(&part)
        part = self.reading(&self.normalizers, head, Range(0, 2), queries.count, &self.by_query)
        part.source += queries.start
        self.leaves.copy(&part)
        memset(by_mean, 0, self.by_query.pitch * sizeof(float))
        for _ in range(width):
            for n in range(queries.count):
                by_mean[n] += dy[n] * y[n]
            dy, y = dy + self.transposed_dy.pitch, y + self.transposed_y.pitch

    cdef void add_block(self, index_t head, Range queries, Range keys) noexcept nogil:
        cdef Scores scores = self.score(head, queries, keys, self.at(&self.by_query, 0))
        cdef float *gradients = self.at(&self.gradients, 0)
        cdef index_t width = self.packed_k.width, v_width = self.packed_v.width, key
        cdef Tile column
        self.multiply(self.at(&self.packed_v, keys.start), self.packed_v.tables,
                      self.at(&self.transposed_dy, 0), self.transposed_dy.pitch,
                      gradients, self.gradients.tables, keys.count, v_width, queries.count, False)
        self.leaves.score_gradients(&scores, self.at(&self.by_query, 1), self.at(&self.by_query, 2),
                                    gradients)
        self.multiply(scores.data, self.scores.tables,
                      self.at(&self.packed_dy, 0), self.packed_dy.pitch,
                      self.at(&self.v_sums, keys.start), self.v_sums.tables,
                      keys.count, queries.count, v_width, True)
        self.multiply(gradients, self.gradients.tables,
                      self.at(&self.scaled_q, 0), self.scaled_q.pitch,
                      self.at(&self.k_sums, keys.start), self.k_sums.tables,
                      keys.count, queries.count, width, True)
        self.multiply(gradients, flipped(self.gradients.tables),
                      self.at(&self.packed_k, keys.start), self.packed_k.pitch,
                      self.at(&self.q_sums, 0), self.q_sums.tables,
                      queries.count, keys.count, width, keys.start > 0)
        if self.by_score.data:
            for key in range(keys.count):
                column = Tile(element(&self.by_score, head, queries.start, keys.start + key), 0,
                              self.keys, 1, queries.count)
                self.leaves.write_tile(&column, self.at(&self.gradients, key))
