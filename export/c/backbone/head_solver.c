/* Solves the head from the log. edgecl/engines/numpy/solver.py explains the method, and gives the same bits.
 *
 * `columns` is (features, block), and `probes` is (block, padded features).
 */
#include <math.h>

#include "head.h"

enum { PROBE_BITS = 14, PROBE_LENGTH = 1 << PROBE_BITS, DEFLATIONS = 2, KNOWN_PERCENT = 93, ROUNDING_VARIANCE = 4 };

#define TINY 1e-20f
#define DAMPING 0.1f
#define RELATIVE_DAMPING 0.005f
#define BLOCK MODEL.block
#define COLUMN(at, column) PART(float, columns)[(at) * BLOCK + (column)]
#define PROBE(at, column) PART(int16_t, probes)[(column) * MODEL.padded + (at)]
#define FOR_EACH_FEATURE(at) for (uint32_t at = 0; at < MODEL.features; at++)
#define FOR_EACH_COLUMN(column, first) for (uint32_t column = (first); column < BLOCK; column++)

typedef struct {
    int shift;
    float ridge, units[ECL_MOST_BLOCK]; /* a unit for each probe */
} search;

static uint32_t rank_for(const edgecl_learner *learner) {
    const uint32_t useful = ECL_LESSER(learner->now.examples - learner->classes, MODEL.features);
    return ECL_LESSER(MODEL.rank, (useful + BLOCK - 1) / BLOCK * BLOCK);
}

uint64_t ecl_solve_macs(const edgecl_learner *learner) {
    const uint64_t examples = learner->now.examples, rank = rank_for(learner);
    uint64_t macs = 3 * examples + learner->classes * (rank + 1);
    if (rank) macs += examples * (3 * rank + BLOCK + 2) + rank * (3 * rank + BLOCK + 6);
    return macs * MODEL.features;
}

/* Sets `values` to a photo less its class' mean, if it has classmates. Gives the size of its class. */
static uint32_t take_residual(edgecl_learner *learner, uint32_t position) {
    const uint32_t slot = PART(uint16_t, order)[position], label = PART(uint16_t, labels)[slot];
    if (PART(uint16_t, class_sizes)[label] < 2) return 1;
    const uint8_t *record = ecl_record(learner, slot);
    ecl_residual(
        (const int8_t *)record + ECL_RECORD_HEAD, ecl_shift_down(record, learner->metric.exponent),
        PART(int16_t, centre), PART(int8_t, means) + label * MODEL.padded, PART(uint8_t, mean_shifts)[label],
        PART(int16_t, values));
    return PART(uint16_t, class_sizes)[label];
}

static int32_t comb_height(uint32_t period) {
    return PROBE_LENGTH / ((int32_t)ecl_root((MODEL.features - 1) / period) + 1);
}

/* Adds the products of `count` residuals and their projections to the columns, which are still integers. */
static void add_batch(edgecl_learner *learner, uint32_t count) {
    const uint32_t batch = 2 * BLOCK;
    int16_t *projections = PART(int16_t, projections);
    FOR_EACH_COLUMN(column, 0) memset(projections + column * batch + count, 0, (batch - count) * sizeof(int16_t));
    FOR_EACH_FEATURE(at)
        ecl_dots(PART(int16_t, batch) + at * batch, projections, batch, BLOCK, PART(int32_t, columns) + at * BLOCK);
}

/* Sets the columns to the scatter times the probes, or with a `period` times a comb that starts at `first`. */
static void times_scatter(edgecl_learner *learner, const search *s, uint32_t first, uint32_t period) {
    const uint32_t batch = 2 * BLOCK;
    const int32_t height = period ? comb_height(period) : 0;
    const int16_t *values = PART(int16_t, values);
    uint32_t count = 0;
    memset(PART(int32_t, columns), 0, MODEL.features * BLOCK * sizeof(int32_t));
    for (uint32_t position = 0; position < learner->now.examples; position++) {
        if (take_residual(learner, position) < 2) continue;
        int32_t sums[ECL_MOST_BLOCK] = {0};
        if (!period) ecl_dots(values, PART(int16_t, probes), MODEL.padded, BLOCK, sums);
        FOR_EACH_COLUMN(column, 0) {
            int32_t sum = sums[column];
            for (uint32_t at = first + column; period && at < MODEL.features; at += period) sum += height * values[at];
            PART(int16_t, projections)[column * batch + count] = (int16_t)(((sum >> (s->shift - 1)) + 1) >> 1);
        }
        ecl_scatter(values, MODEL.padded, batch, PART(int16_t, batch) + count);
        if (++count == batch) add_batch(learner, count), count = 0;
    }
    if (count) add_batch(learner, count);
    const float unit = ecl_power_of_two(s->shift - PROBE_BITS) / s->ridge;
    for (uint32_t at = 0; at < MODEL.features * BLOCK; at++) {
        int32_t whole;
        memcpy(&whole, PART(float, columns) + at, sizeof whole);
        PART(float, columns)[at] = (float)whole * unit;
    }
}

/* Makes probes of the columns, or of their sums with the probes that gave them. */
static void to_probes(edgecl_learner *learner, search *s, bool with_probes) {
    const float old_unit = with_probes ? 1.0f / PROBE_LENGTH : 0;
    FOR_EACH_COLUMN(column, 0) {
        float squared = 0;
        FOR_EACH_FEATURE(at) {
            const float value = COLUMN(at, column) + (float)PROBE(at, column) * old_unit;
            squared += value * value;
        }
        const float unit = s->units[column] = sqrtf(ECL_GREATER(squared, TINY)) / PROBE_LENGTH;
        FOR_EACH_FEATURE(at) {
            const float value = COLUMN(at, column) + (float)PROBE(at, column) * old_unit;
            PROBE(at, column) = (int16_t)ecl_rounded(value / unit, PROBE_LENGTH);
        }
    }
}

/* Takes from each column what the directions so far explain of its probe. */
static void subtract_explained(edgecl_learner *learner, const search *s) {
    const uint32_t rank = learner->metric.rank, length = (rank + 7) / 8 * 8;
    const int8_t *directions = PART(int8_t, directions);
    const float *strengths = PART(float, strengths);
    int32_t *overlaps = memset(PART(int32_t, overlaps), 0, rank * BLOCK * sizeof(int32_t));
    int16_t *values = PART(int16_t, values), *amounts = PART(int16_t, amounts), *across = PART(int16_t, across);
    float units[ECL_MOST_BLOCK];
    for (uint32_t row = 0; row < rank; row++) {
        for (uint32_t at = 0; at < MODEL.padded; at++) values[at] = directions[row * MODEL.padded + at];
        ecl_dots(values, PART(int16_t, probes), MODEL.padded, BLOCK, overlaps + row * BLOCK);
    }
    memset(amounts, 0, length * BLOCK * sizeof *amounts);
    FOR_EACH_COLUMN(column, 0) {
        float largest = TINY;
        for (uint32_t row = 0; row < rank; row++)
            largest = ECL_GREATER(ecl_size_of((float)overlaps[row * BLOCK + column] * strengths[row]), largest);
        const float step = largest / PROBE_LENGTH;
        for (uint32_t row = 0; row < rank; row++) {
            const float amount = (float)overlaps[row * BLOCK + column] * strengths[row];
            amounts[column * length + row] = (int16_t)ecl_rounded(amount / step, PROBE_LENGTH);
        }
        units[column] = step * s->units[column];
    }
    FOR_EACH_FEATURE(at) {
        int32_t sums[ECL_MOST_BLOCK] = {0};
        for (uint32_t row = 0; row < rank; row++) across[row] = directions[row * MODEL.padded + at];
        ecl_dots(across, amounts, length, BLOCK, sums);
        FOR_EACH_COLUMN(column, 0) COLUMN(at, column) -= (float)sums[column] * units[column];
    }
}

static void deflate(edgecl_learner *learner, search *s) {
    if (!learner->metric.rank) return;
    to_probes(learner, s, false);
    subtract_explained(learner, s);
}

static float product_of_columns(edgecl_learner *learner, uint32_t one, uint32_t other) {
    float sum = 0;
    FOR_EACH_FEATURE(at) sum += COLUMN(at, one) * COLUMN(at, other);
    return sum;
}

static float product_with_probe(edgecl_learner *learner, const search *s, uint32_t column, uint32_t probe) {
    float sum = 0;
    FOR_EACH_FEATURE(at) sum += COLUMN(at, column) * (float)PROBE(at, probe);
    return sum * s->units[probe];
}

static void subtract_column(edgecl_learner *learner, uint32_t from, uint32_t column, float times) {
    FOR_EACH_FEATURE(at) COLUMN(at, from) -= COLUMN(at, column) * times;
}

/* Modified Gram-Schmidt. */
static void make_orthogonal(edgecl_learner *learner) {
    FOR_EACH_COLUMN(column, 0) {
        const float squared = product_of_columns(learner, column, column);
        if (!(squared > TINY)) continue;
        FOR_EACH_COLUMN(later, column + 1)
            subtract_column(learner, later, column, product_of_columns(learner, column, later) / squared);
    }
}

/* A symmetric rank-one update for each column. One that is only rounding noise gives a direction of zeros. */
static void add_directions(edgecl_learner *learner, const search *s) {
    FOR_EACH_COLUMN(column, 0) {
        int8_t *direction = memset(PART(int8_t, directions) + learner->metric.rank * MODEL.padded, 0, MODEL.padded);
        float *strength = PART(float, strengths) + learner->metric.rank++, largest = 0;
        const float squared = product_of_columns(learner, column, column), length = s->units[column] * PROBE_LENGTH;
        const float pivot =
            product_with_probe(learner, s, column, column) + DAMPING + RELATIVE_DAMPING * length * length;
        *strength = 0;
        if (!(TINY < squared && squared < pivot)) continue;
        int32_t codes_squared = 0;
        FOR_EACH_FEATURE(at) largest = ECL_GREATER(ecl_size_of(COLUMN(at, column)), largest);
        FOR_EACH_FEATURE(at) {
            direction[at] = (int8_t)ecl_rounded(COLUMN(at, column) * (127 / largest), 127);
            codes_squared += direction[at] * direction[at];
        }
        *strength = squared / pivot / (float)codes_squared;
        FOR_EACH_COLUMN(later, column + 1)
            subtract_column(learner, later, column, product_with_probe(learner, s, column, later) / pivot);
    }
}

/* Gives the residuals' squared lengths in the new metric, summed. */
static float find_directions(edgecl_learner *learner, search *s) {
    memset(PART(int16_t, probes), 0, BLOCK * MODEL.padded * sizeof(int16_t));
    for (const uint32_t rank = rank_for(learner); learner->metric.rank < rank;) {
        times_scatter(learner, s, learner->metric.rank, rank);
        for (int round = 0; round < DEFLATIONS; round++) deflate(learner, s);
        make_orthogonal(learner);
        to_probes(learner, s, false);
        times_scatter(learner, s, 0, 0);
        to_probes(learner, s, true);
        if (learner->metric.rank) subtract_explained(learner, s);
        add_directions(learner, s);
    }
    times_scatter(learner, s, 0, BLOCK);
    deflate(learner, s);
    float trace = 0;
    FOR_EACH_FEATURE(at) trace += COLUMN(at, at % BLOCK);
    return ECL_GREATER(trace * PROBE_LENGTH / (float)comb_height(BLOCK), 0) * s->ridge;
}

/* The value at `index` if they were sorted, found bit by bit. */
static uint32_t ranked(const uint32_t *values, uint32_t count, uint32_t index) {
    uint32_t found = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
        uint32_t below = 0;
        for (uint32_t at = 0; at < count; at++) below += values[at] < (found | bit);
        if (below <= index) found |= bit;
    }
    return found;
}

/* Sets the threshold and the search's shift. Gives the residuals' squared lengths, summed. */
static uint64_t measure_residuals(edgecl_learner *learner, search *s) {
    uint64_t *by_feature = memset(PART(uint64_t, sums), 0, MODEL.features * sizeof(uint64_t));
    uint64_t total = 0, widest = 0, longest = 0;
    uint32_t *distances = PART(uint32_t, distances), count = 0; /* floats, whose bits sort as they do */
    for (uint32_t position = 0; position < learner->now.examples; position++) {
        const uint32_t members = take_residual(learner, position);
        if (members < 2) continue;
        uint64_t squared = 0;
        FOR_EACH_FEATURE(at) {
            const uint32_t square = (uint32_t)(PART(int16_t, values)[at] * PART(int16_t, values)[at]);
            squared += square, by_feature[at] += square;
        }
        total += squared, longest = ECL_GREATER(squared, longest);
        distances[count++] = ecl_bits_of((float)(squared * members / (members - 1)));
    }
    FOR_EACH_FEATURE(at) widest = ECL_GREATER(by_feature[at], widest);
    const uint64_t product = (ecl_root(total) + 1) * (ecl_root(widest) + 1) >> (30 - PROBE_BITS);
    for (uint64_t bound = ECL_GREATER(product, ecl_root(longest) + 1); bound; bound >>= 1) s->shift++;
    const uint32_t index = ECL_LESSER(count - 1, (count + 1) * KNOWN_PERCENT / 100);
    learner->metric.threshold = ecl_float_of(ranked(distances, count, index));
    return total;
}

static uint64_t squared_means(edgecl_learner *learner) {
    uint64_t total = 0;
    for (uint32_t label = 0; label < MODEL.max_classes; label++) {
        const int8_t *mean = PART(int8_t, means) + label * MODEL.padded;
        if (!PART(uint16_t, class_sizes)[label]) continue;
        FOR_EACH_FEATURE(at) total += (uint64_t)(mean[at] * mean[at]) << 2 * PART(uint8_t, mean_shifts)[label];
    }
    return total;
}

void ecl_solve(edgecl_learner *learner) {
    ecl_metric *metric = &learner->metric;
    const uint32_t examples = learner->now.examples, freedom = examples - learner->classes;
    const uint64_t floor = ROUNDING_VARIANCE * MODEL.features;
    const float features = (float)MODEL.features, shrinkage = 0.3f + 40 / (float)(freedom + 20);
    float variance;
    learner->has_head = false;
    if (!examples) return;
    metric->exponent = ecl_highest_exponent(learner, PART(uint16_t, order), examples);
    metric->rank = 0;
    ecl_rounded_mean(learner, ECL_EVERY_LABEL, PART(int16_t, centre));
    for (uint32_t label = 0; label < MODEL.max_classes; label++)
        if (PART(uint16_t, class_sizes)[label]) ecl_update_mean(learner, label);
    if (freedom) {
        search s = {0};
        const float total = (float)(measure_residuals(learner, &s) + floor * freedom);
        variance = total / (float)freedom;
        s.ridge = shrinkage * total / features;
        metric->spread = find_directions(learner, &s) / (float)freedom;
    } else {
        const uint64_t between = squared_means(learner) / (2 * learner->classes);
        metric->threshold = (float)between;
        metric->spread = variance = (float)(between + floor);
    }
    metric->threshold += (float)floor;
    const float temperature = 0.7f + sqrtf(features) / 15 * (1 + 20 / ((float)examples / (float)learner->classes));
    metric->gain = features / (temperature * shrinkage * variance);
    for (uint32_t label = 0; label < MODEL.max_classes; label++)
        if (PART(uint16_t, class_sizes)[label]) ecl_update_bias(learner, label);
    learner->has_head = !learner->fault;
}
