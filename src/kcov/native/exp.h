/* exp(min(x, 0)) within 2 ulp. Results below the smallest normal number are zero, as subnormal ones
 * would slow every product that follows. */
#ifndef KCOV_EXP_H
#define KCOV_EXP_H

#include "lanes.h"

/* With x = n ln 2 + r, exp(x) = 2^n p(r), where p(r) = 1 + r + r^2 q(r) and q is a Chebyshev fit on
 * |r| <= ln(2) / 2. Adding ROUNDER leaves n plus the exponent bias in the low bits of the sum. */
#if REAL_BITS == 64
#define MANTISSA_BITS 52
static const real ROUNDER = 0x1.8p52 + 1023, LOWEST = -708.396418532264;
static const real LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
static const real POLYNOMIAL[] = {
    2.510038549551032e-08, 2.7620088445409746e-07, 2.7557268459997064e-06, 2.4801521295954376e-05,
    0.00019841269863053618, 0.0013888888917213717, 0.008333333333330062, 0.04166666666662413,
    0.16666666666666669, 0.5000000000000001, 1, 1,
};
#else
#define MANTISSA_BITS 23
static const real ROUNDER = 0x1.8p23f + 127, LOWEST = -87.33654f;
static const real LN2_HIGH = 0.693359375f, LN2_LOW = -2.1219444e-4f;
static const real POLYNOMIAL[] = {0.00139261836f, 0.00836317905f, 0.0416665546f, 0.16666577f, 0.5f, 1, 1};
#endif
static const real LOG2_E = (real)1.4426950408889634;

/* One exp is a long chain of dependent steps, so several advance together to fill the pipeline. */
enum { INTERLEAVED = 6, TERMS = sizeof POLYNOMIAL / sizeof(real) };

INLINE void exp_in_place(vector x[INTERLEAVED])
{
    vector power[INTERLEAVED], r[INTERLEAVED], p[INTERLEAVED];
    EACH(i, INTERLEAVED) {
        vector clamped = zero_above(x[i], x[i], 0);
        vector rounded = clamped * LOG2_E + ROUNDER, n = rounded - ROUNDER;
        r[i] = clamped - n * LN2_HIGH - n * LN2_LOW;
        power[i] = (vector)((vector_bits)rounded << MANTISSA_BITS);
        p[i] = broadcast(POLYNOMIAL[0]);
    }
    EACH(t, TERMS - 1) {
        EACH(i, INTERLEAVED) p[i] = p[i] * r[i] + POLYNOMIAL[t + 1];
    }
    EACH(i, INTERLEAVED) x[i] = zero_below(p[i] * power[i], x[i], LOWEST);
}

#endif
