/* AVX-512: 32 registers of 16 floats. */
#include "leaves.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma")
#endif

#define LEAVES nnet_avx512
#define NAME "avx512"
#define LANES 16
#define REGISTERS 32
#define VNNI_PREFIX ""
#include "table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
