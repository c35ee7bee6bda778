/* Dropout and uniform numbers. The random bits are those of nnet._support.random.element_bits. */

INLINE uvec scramble(uvec x) {
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return x ^ (x >> 16);
}

INLINE uvec element_bits(uvec index, uint64_t key) {
    return scramble(scramble(index + (uint32_t)key) ^ (uint32_t)(key >> 32));
}

static void dropout(const float *x, float *y, ptrdiff_t count, uint32_t first, uint64_t key,
                    uint32_t threshold, float scale) {
    uvec index = (uvec){LANE_NUMBERS} + first;
    for (ptrdiff_t i = 0; i < count; i += LANES, index += LANES) {
        int lanes = least(LANES, count - i);
        vec factor = choose((ivec)(element_bits(index, key) >= threshold), splat(scale), splat(0));
        store_some(y + i, load_some(x + i, lanes) * factor, lanes);
    }
}

static void uniform(float *y, ptrdiff_t count, uint32_t first, uint64_t key) {
    uvec index = (uvec){LANE_NUMBERS} + first;
    for (ptrdiff_t i = 0; i < count; i += LANES, index += LANES) {
        vec whole = __builtin_convertvector((ivec)(element_bits(index, key) >> 8), vec);
        store_some(y + i, whole * 0x1p-24f, least(LANES, count - i));
    }
}
