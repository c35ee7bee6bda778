/* Vectors of 4 floats, which every processor has or the compiler can imitate. */
#include "leaves.h"

#include <string.h>

#if defined(__aarch64__)
#define NAME "neon"
#define REGISTERS 32
#elif defined(__x86_64__)
#define NAME "sse2"
#define REGISTERS 16
#else
#define NAME "portable"
#define REGISTERS 16
#endif

#define LEAVES nnet_baseline
#define LANES 4
#include "table.h"
