/* The vector routines, one table per instruction set and precision. Matrices are row-major, strides
 * count elements, and every `void *` points to the table's precision. */
#ifndef KCOV_VECTOR_H
#define KCOV_VECTOR_H

#include <stddef.h>
#include <stdint.h>

/* Lets AddressSanitizer see an overrun into the slack of an aligned allocation. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define kcov_forbid ASAN_POISON_MEMORY_REGION
#else
#define kcov_forbid(memory, size) ((void)(memory), (void)(size))
#endif

/* What one feature adds to an entry of a tile. */
enum { KCOV_PRODUCT, KCOV_SQUARED, KCOV_ABSOLUTE, KCOV_CHI2 };

/* The function applied to an entry once its features are summed. */
enum { KCOV_IDENTITY, KCOV_EXP, KCOV_POWER, KCOV_EXP_OF_ROOT };

enum { KCOV_AVX512, KCOV_AVX2, KCOV_PORTABLE, KCOV_PATH_COUNT };

/* The widths at which a panel keeps the multipliers busy, for dense and for sparse scalars. */
enum { KCOV_PANEL_VECTORS = 3, KCOV_SPARSE_VECTORS = 6 };

/* out[i, j] (+)= sum over t < depth of term(scalars[i * row_step + t * depth_step], panel[t, j]).
 * `columns` is a multiple of the lane count. */
typedef struct {
    ptrdiff_t rows, columns, depth;
    const void *scalars;
    ptrdiff_t row_step, depth_step;
    const void *panel;
    ptrdiff_t panel_stride;
    void *out;
    ptrdiff_t out_stride;
    int add;
} kcov_sum;

/* One row of squares in a lower triangle: out[c] += panels[before]' panels[c] for each c <= before, in the
 * first `rows` rows at least. Panels have `depth` rows of KCOV_PANEL_VECTORS vectors, and squares are as wide. */
typedef struct {
    ptrdiff_t rows, depth, before;
    const void *panels;
    ptrdiff_t panel_step;
    void *out;
} kcov_squares;

/* The entries of one sparse column. Their arrays can be read for KCOV_POSTING_SLACK entries more. */
enum { KCOV_POSTING_SLACK = 16 };
typedef struct {
    int32_t start, count;
} kcov_posting;

/* out[rows[t]] += factors[p] * values[t], for each t of each of `count` postings p. */
typedef struct {
    ptrdiff_t count;
    const kcov_posting *postings;
    const void *factors;
    const int32_t *rows;
    const void *values;
    void *out;
} kcov_scatter;

/* out[i, j] += sum over starts[i] <= t < starts[i + 1] of values[t] * panel[offsets[t] + j],
 * for KCOV_SPARSE_VECTORS vectors of columns. */
typedef struct {
    ptrdiff_t rows;
    const int32_t *starts, *offsets;
    const void *values, *panel;
    void *out;
    ptrdiff_t out_stride;
} kcov_sparse_sum;

/* tile[i, j] = function(scale * tile[i, j] + row_terms[i] + column_terms[j]), in place.
 * `columns` is a multiple of the lane count. KCOV_EXP clamps its argument at zero.
 * KCOV_EXP_OF_ROOT is exp(-sqrt(x)) for a squared distance x. The root magnifies what x loses by cancelling,
 * so an entry whose x is tiny beside its two terms gets a minus sign, for the caller to recompute it. */
typedef struct {
    int function, degree;
    double scale;
    ptrdiff_t rows, columns;
    void *tile;
    ptrdiff_t stride;
    const void *row_terms, *column_terms;
} kcov_link;

/* tile[i, j] = roots[i] * (tile[i, j] - origin[j]) in place, then sums[j] += roots[i] * tile[i, j].
 * `columns` is a multiple of the lane count. */
typedef struct {
    ptrdiff_t rows, columns;
    void *tile;
    ptrdiff_t stride;
    const void *origin, *roots;
    double *sums;
} kcov_centring;

typedef struct {
    ptrdiff_t lanes;
    void (*sum)(int term, const kcov_sum *);
    /* A KCOV_PRODUCT sum that meanwhile draws `count` elements at `upcoming` into the cache. They need
     * not exist. */
    void (*sum_ahead)(const kcov_sum *, const void *upcoming, ptrdiff_t count);
    void (*add_squares)(const kcov_squares *);
    void (*scatter)(const kcov_scatter *);
    void (*add_sparse)(const kcov_sparse_sum *);
    int (*link)(const kcov_link *); /* whether any entry has to be recomputed */
    void (*centre)(const kcov_centring *);
    double (*squared_norm)(const void *row, ptrdiff_t count);
    double (*squared_distance)(const void *row, const void *other, ptrdiff_t count);
} kcov_routines;

/* NULL if this build or this processor lacks the path. */
const kcov_routines *kcov_path(int path, size_t itemsize);

#endif
