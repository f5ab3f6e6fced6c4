/* A vector of VECTOR_BYTES bytes of REAL_BITS-bit numbers, in the vector extensions of GCC and clang. */
#ifndef KCOV_LANES_H
#define KCOV_LANES_H

#include <float.h>
#include <stdint.h>

#if REAL_BITS == 64
typedef double real;
typedef uint64_t real_bits;
#define SMALLEST_NORMAL DBL_MIN
#define SQUARE_ROOT __builtin_sqrt
#else
typedef float real;
typedef uint32_t real_bits;
#define SMALLEST_NORMAL FLT_MIN
#define SQUARE_ROOT __builtin_sqrtf
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vector_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));

enum { LANES = VECTOR_BYTES / sizeof(real) };

/* Inlining with constant sizes, then unrolling, is what keeps small arrays of vectors in registers. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

INLINE vector load(const real *from) { return *(const unaligned *)from; }
INLINE void store(real *to, vector x) { *(unaligned *)to = x; }
INLINE vector broadcast(real x) { return x - (vector){0}; }
INLINE vector absolute(vector x) { return (vector)((vector_bits)x & ((real_bits)-1 >> 1)); }
INLINE vector_bits signs(vector x) { return (vector_bits)x & ~((real_bits)-1 >> 1); }

/* One instruction, given -fno-math-errno. */
INLINE vector square_root(vector x)
{
    EACH(lane, LANES) x[lane] = SQUARE_ROOT(x[lane]);
    return x;
}

/* Zero in the lanes where x > limit or x < limit holds. NaN passes through, to be reported. */
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#include <immintrin.h>
#if REAL_BITS == 64
#define KEEP(value, x, test, limit) _mm512_maskz_mov_pd(_mm512_cmp_pd_mask(x, broadcast(limit), test), value)
#else
#define KEEP(value, x, test, limit) _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, broadcast(limit), test), value)
#endif
INLINE vector zero_above(vector value, vector x, real limit) { return KEEP(value, x, _CMP_NGT_UQ, limit); }
INLINE vector zero_below(vector value, vector x, real limit) { return KEEP(value, x, _CMP_NLT_UQ, limit); }
#else
INLINE vector zero_above(vector value, vector x, real limit)
{
    return (vector)((vector_bits)value & ~(vector_bits)(x > broadcast(limit)));
}
INLINE vector zero_below(vector value, vector x, real limit)
{
    return (vector)((vector_bits)value & ~(vector_bits)(x < broadcast(limit)));
}
#endif

#endif
