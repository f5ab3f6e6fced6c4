/* The routines of vector.h for one instruction set and one precision. */
#include "vector.h"

#include "exp.h"
#include "lanes.h"

/* HEIGHT(width) x width sums, a row of the panel and one scalar fill 32 or 16 registers. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define HEIGHT(width) 8
#else
#define HEIGHT(width) (10 - 2 * (width))
#endif
enum { TALLEST = HEIGHT(1), PANEL = KCOV_PANEL_VECTORS * LANES };

/* Past the last row a block repeats that row, which spares a second version of each loop. */
INLINE ptrdiff_t clamp(ptrdiff_t row, ptrdiff_t rows) { return row < rows ? row : rows - 1; }

INLINE vector add_term(int term, vector sum, vector a, vector b)
{
    vector gap = a - b;
    switch (term) {
    case KCOV_PRODUCT: return sum + a * b;
    case KCOV_SQUARED: return sum + gap * gap;
    case KCOV_ABSOLUTE: return sum + absolute(gap);
    default: return sum + gap * (gap / (a + b + SMALLEST_NORMAL));
    }
}

/* Memory to draw into the cache, a little at each step, so that the loads hide behind the arithmetic. */
typedef struct {
    uintptr_t next;
    double rate; /* bytes per vector multiplied */
} lookahead;

INLINE void sum_block(int term, int width, const kcov_sum *s, ptrdiff_t row, ptrdiff_t column,
                      lookahead *ahead, uintptr_t ahead_step)
{
    const real *scalars[TALLEST], *panel = (const real *)s->panel + column;
    const ptrdiff_t step = s->depth_step, end = s->depth * step, panel_stride = s->panel_stride;
    vector sums[TALLEST][KCOV_PANEL_VECTORS], across[KCOV_PANEL_VECTORS];
    EACH(i, HEIGHT(width)) {
        scalars[i] = (const real *)s->scalars + clamp(row + i, s->rows) * s->row_step;
        EACH(j, width) sums[i][j] = broadcast(0);
    }
    for (ptrdiff_t t = 0, offset = 0; t != end; t += step, offset += panel_stride) {
        if (ahead) {
            __builtin_prefetch((const void *)ahead->next, 0, 2);
            ahead->next += ahead_step;
        }
        EACH(j, width) across[j] = load(panel + offset + j * LANES);
        EACH(i, HEIGHT(width)) {
            vector scalar = broadcast(scalars[i][t]);
            EACH(j, width) sums[i][j] = add_term(term, sums[i][j], scalar, across[j]);
        }
    }
    const ptrdiff_t rows = s->rows - row, out_stride = s->out_stride;
    real *out = (real *)s->out + row * out_stride + column;
    const int add = s->add;
    EACH(i, HEIGHT(width)) {
        if (i < rows) {
            EACH(j, width) {
                real *entry = out + i * out_stride + j * LANES;
                store(entry, add ? load(entry) + sums[i][j] : sums[i][j]);
            }
        }
    }
}

INLINE void sum_panel(int term, int width, const kcov_sum *s, ptrdiff_t column, lookahead *ahead)
{
    const ptrdiff_t ahead_step = ahead ? (ptrdiff_t)(ahead->rate * HEIGHT(width) * width + 0.99) : 0;
    for (ptrdiff_t row = 0; row < s->rows; row += HEIGHT(width))
        sum_block(term, width, s, row, column, ahead, ahead_step);
}

INLINE void sum_panels(int term, const kcov_sum *s, lookahead *ahead)
{
    for (ptrdiff_t column = 0, left; (left = (s->columns - column) / LANES) > 0;) {
        /* Four vectors go faster as two and two than as three and one. */
        if (left >= 3 && left != 4)
            sum_panel(term, 3, s, column, ahead), column += 3 * LANES;
        else if (left >= 2)
            sum_panel(term, 2, s, column, ahead), column += 2 * LANES;
        else
            sum_panel(term, 1, s, column, ahead), column += LANES;
    }
}

static void sum(int term, const kcov_sum *s)
{
    switch (term) {
    case KCOV_PRODUCT: sum_panels(KCOV_PRODUCT, s, NULL); break;
    case KCOV_SQUARED: sum_panels(KCOV_SQUARED, s, NULL); break;
    case KCOV_ABSOLUTE: sum_panels(KCOV_ABSOLUTE, s, NULL); break;
    default: sum_panels(KCOV_CHI2, s, NULL);
    }
}

static void sum_ahead(const kcov_sum *s, const void *upcoming, ptrdiff_t count)
{
    const double vectors = (double)s->rows * s->depth * s->columns / LANES;
    lookahead ahead = {(uintptr_t)upcoming, vectors ? count * sizeof(real) / vectors : 0};
    sum_panels(KCOV_PRODUCT, s, &ahead);
}

enum { LINE = 64 / sizeof(real), SQUARE_HEIGHT = HEIGHT(KCOV_PANEL_VECTORS) };

INLINE void add_square_step(int width, vector sums[][KCOV_PANEL_VECTORS], const real *own, const real *other)
{
    vector across[KCOV_PANEL_VECTORS];
    EACH(j, width) across[j] = load(other + j * LANES);
    EACH(i, SQUARE_HEIGHT) {
        EACH(j, width) sums[i][j] += broadcast(own[i]) * across[j];
    }
}

/* The squares outgrow the cache, so a block asks for its sums, and for its share of the next panel, early. */
INLINE void add_square_block(int width, ptrdiff_t depth, const real *own, const real *other, const real *next,
                             real *out)
{
    vector sums[SQUARE_HEIGHT][KCOV_PANEL_VECTORS] = {{{0}}};
    EACH(line, SQUARE_HEIGHT * PANEL / LINE) __builtin_prefetch(out + line * LINE, 1);
    for (; depth >= 4; depth -= 4, own += 4 * PANEL, other += 4 * PANEL, next += 4 * SQUARE_HEIGHT) {
        EACH(line, 4 * SQUARE_HEIGHT / LINE) __builtin_prefetch(next + line * LINE);
        EACH(t, 4) add_square_step(width, sums, own + t * PANEL, other + t * PANEL);
    }
    for (ptrdiff_t t = 0; t < depth; t++)
        add_square_step(width, sums, own + t * PANEL, other + t * PANEL);
    EACH(i, SQUARE_HEIGHT) {
        EACH(j, width) store(out + i * PANEL + j * LANES, load(out + i * PANEL + j * LANES) + sums[i][j]);
    }
}

static void add_squares(const kcov_squares *squares)
{
    const kcov_squares s = *squares;
    const real *other = s.panels, *own = other + s.before * s.panel_step;
    for (real *square = s.out; other <= own; other += s.panel_step, square += PANEL * PANEL) {
        for (ptrdiff_t row = 0; row < s.rows; row += SQUARE_HEIGHT) {
            const real *next = other + s.panel_step + row * s.depth;
            real *out = square + row * PANEL;
            if (other < own || row + SQUARE_HEIGHT > 2 * LANES)
                add_square_block(3, s.depth, own + row, other, next, out);
            else if (row + SQUARE_HEIGHT > LANES)
                add_square_block(2, s.depth, own + row, other, next, out);
            else
                add_square_block(1, s.depth, own + row, other, next, out);
        }
    }
}

INLINE void add_at(real *out, const int32_t *rows, const real *terms, ptrdiff_t count)
{
    ptrdiff_t t = 0;
    for (; t + 4 <= count; t += 4) {
        EACH(u, 4) out[rows[t + u]] += terms[t + u];
    }
    for (; t < count; t++)
        out[rows[t]] += terms[t];
}

/* Most postings are short, and a loop over each would be mispredicted at its end. So they are copied a
 * fixed length at a time, each over the surplus of the last, and then added in one long loop. */
static void scatter(const kcov_scatter *given)
{
    enum { QUEUE = 1024 };
    const kcov_scatter s = *given;
    const real *values = s.values, *factors = s.factors;
    int32_t rows[QUEUE + KCOV_POSTING_SLACK];
    real terms[QUEUE + KCOV_POSTING_SLACK];
    ptrdiff_t queued = 0;
    for (ptrdiff_t p = 0; p < s.count; p++) {
        ptrdiff_t t = s.postings[p].start, end = t + s.postings[p].count;
        const vector factor = broadcast(factors[p]);
        do {
            __builtin_memcpy(rows + queued, s.rows + t, KCOV_POSTING_SLACK * sizeof(int32_t));
            EACH(j, KCOV_POSTING_SLACK / LANES)
                store(terms + queued + j * LANES, load(values + t + j * LANES) * factor);
            queued += end - t < KCOV_POSTING_SLACK ? end - t : KCOV_POSTING_SLACK;
            if (queued >= QUEUE)
                add_at(s.out, rows, terms, queued), queued = 0;
        } while ((t += KCOV_POSTING_SLACK) < end);
    }
    add_at(s.out, rows, terms, queued);
}

static void add_sparse(const kcov_sparse_sum *s)
{
    const real *panel = s->panel, *values = s->values;
    for (ptrdiff_t row = 0; row < s->rows; row++) {
        real *out = (real *)s->out + row * s->out_stride;
        vector sums[KCOV_SPARSE_VECTORS];
        EACH(j, KCOV_SPARSE_VECTORS) sums[j] = load(out + j * LANES);
        for (int32_t t = s->starts[row], end = s->starts[row + 1]; t < end; t++) {
            const real *across = panel + s->offsets[t];
            EACH(j, KCOV_SPARSE_VECTORS) sums[j] += broadcast(values[t]) * load(across + j * LANES);
        }
        EACH(j, KCOV_SPARSE_VECTORS) store(out + j * LANES, sums[j]);
    }
}

INLINE void power_in_place(vector x[INTERLEAVED], int degree)
{
    vector square[INTERLEAVED];
    EACH(i, INTERLEAVED) square[i] = x[i], x[i] = broadcast(1);
    for (; degree; degree >>= 1) {
        EACH(i, INTERLEAVED) {
            if (degree & 1)
                x[i] *= square[i];
            square[i] *= square[i];
        }
    }
}

/* Of a squared distance's two terms: above this share, exp(-sqrt(x)) errs by under epsilon / CANCELLED. */
static const real CANCELLED = REAL_BITS == 64 ? 0x1p-16 : 0x1p-9;

INLINE vector_bits link_panel(int function, int width, const kcov_link *link, ptrdiff_t column)
{
    const kcov_link l = *link;
    const real scale = (real)l.scale, *row_terms = l.row_terms;
    const real *column_terms = (const real *)l.column_terms + column;
    vector_bits any = {0};
    for (ptrdiff_t row = 0; row < l.rows; row += INTERLEAVED / width) {
        real *entries[INTERLEAVED];
        vector x[INTERLEAVED];
        vector_bits marks[INTERLEAVED] = {{0}};
        EACH(i, INTERLEAVED) {
            ptrdiff_t r = clamp(row + i / width, l.rows), j = i % width * LANES;
            entries[i] = (real *)l.tile + r * l.stride + column + j;
            const vector terms = load(column_terms + j) + row_terms[r];
            x[i] = load(entries[i]) * scale + terms;
            if (function == KCOV_EXP_OF_ROOT) {
                any |= marks[i] = signs(x[i] - terms * CANCELLED);
                x[i] = -square_root(absolute(x[i]));
            }
        }
        if (function == KCOV_POWER)
            power_in_place(x, l.degree);
        else
            exp_in_place(x);
        EACH(i, INTERLEAVED) store(entries[i], (vector)((vector_bits)x[i] | marks[i]));
    }
    return any;
}

INLINE int link_panels(int function, const kcov_link *l)
{
    vector_bits any = {0};
    ptrdiff_t column = 0;
    for (; column + PANEL <= l->columns; column += PANEL)
        any |= link_panel(function, KCOV_PANEL_VECTORS, l, column);
    for (; column < l->columns; column += LANES)
        any |= link_panel(function, 1, l, column);
    real_bits marked = 0;
    EACH(lane, LANES) marked |= any[lane];
    return marked != 0;
}

static int apply_link(const kcov_link *l)
{
    switch (l->function) {
    case KCOV_EXP: return link_panels(KCOV_EXP, l);
    case KCOV_POWER: return link_panels(KCOV_POWER, l);
    case KCOV_EXP_OF_ROOT: return link_panels(KCOV_EXP_OF_ROOT, l);
    default: return 0;
    }
}

static void centre(const kcov_centring *centring)
{
    const kcov_centring c = *centring;
    const real *roots = c.roots;
    for (ptrdiff_t column = 0; column < c.columns; column += LANES) {
        vector origin = load((const real *)c.origin + column), sum = broadcast(0);
        for (ptrdiff_t row = 0; row < c.rows; row++) {
            real *entry = (real *)c.tile + row * c.stride + column;
            vector centred = (load(entry) - origin) * roots[row];
            sum += centred * roots[row];
            store(entry, centred);
        }
        EACH(lane, LANES) c.sums[column + lane] += sum[lane];
    }
}

/* Of x - y, or of x alone. */
INLINE double sum_of_squares(const real *x, const real *y, ptrdiff_t count)
{
    double total = 0;
    ptrdiff_t t = 0;
    /* Short runs are added in double precision, so that a long row loses no more than a short one. */
    while (t + LANES <= count) {
        vector run = broadcast(0);
        for (int step = 0; step < 32 && t + LANES <= count; step++, t += LANES) {
            const vector gap = y ? load(x + t) - load(y + t) : load(x + t);
            run += gap * gap;
        }
        EACH(lane, LANES) total += run[lane];
    }
    for (; t < count; t++) {
        const double gap = y ? x[t] - y[t] : x[t];
        total += gap * gap;
    }
    return total;
}

static double squared_norm(const void *row, ptrdiff_t count) { return sum_of_squares(row, NULL, count); }

static double squared_distance(const void *row, const void *other, ptrdiff_t count)
{
    return sum_of_squares(row, other, count);
}

const kcov_routines ROUTINES = {
    LANES, sum, sum_ahead, add_squares, scatter, add_sparse, apply_link, centre, squared_norm, squared_distance,
};
