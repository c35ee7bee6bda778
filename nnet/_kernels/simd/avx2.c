/* AVX2 with FMA: 16 registers of 8 floats. */
#include "leaves.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define LEAVES nnet_avx2
#define NAME "avx2"
#define LANES 8
#define REGISTERS 16
#if __has_include(<avxvnniintrin.h>) /* older tools cannot assemble it */
#define VNNI_PREFIX "%{vex%} "
#endif
#include "table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
