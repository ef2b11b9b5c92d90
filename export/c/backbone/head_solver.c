/* Solves the head from the log. edgecl/engines/numpy/solver.py explains the method, and gives the same bits.
 *
 * `columns` is (features, block), and `probes` is (block, padded features).
 *
 * A solve is a list of passes, and each is done in pieces: of a photo, a feature, a column or a direction. A pass gives
 * whether it is finished. All that it needs to go on is in the learner's `solving` and in the scratch.
 */
#include <math.h>

#include "head.h"

enum { PROBE_BITS = 14, PROBE_LENGTH = 1 << PROBE_BITS, KNOWN_PERCENT = 93, ROUNDING_VARIANCE = 4 };

#define TINY 1e-20f
#define DAMPING 0.1f
#define RELATIVE_DAMPING 0.005f
#define BLOCK MODEL.block
#define COLUMN(at, column) PART(float, columns)[(at) * BLOCK + (column)]
#define PROBE(at, column) PART(int16_t, probes)[(column) * MODEL.padded + (at)]
#define FOR_EACH_FEATURE(at) for (uint32_t at = 0; at < MODEL.features; at++)
#define FOR_EACH_COLUMN(column, first) for (uint32_t column = (first); column < BLOCK; column++)

#define UNITS PART(float, units) /* one for each probe, and then one for each column's amounts */
#define COLUMN_MACS (MODEL.features * ECL_VALUE_MACS)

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
static bool add_batch(edgecl_learner *learner, uint32_t count) {
    const uint32_t batch = 2 * BLOCK, features = MODEL.features;
    int16_t *projections = PART(int16_t, projections);
    FOR_EACH_COLUMN(column, 0) memset(projections + column * batch + count, 0, (batch - count) * sizeof(int16_t));
    IN_PIECES(eighth, SOLVING->inner, MODEL.padded / 8, 8 * batch * BLOCK) {
        for (uint32_t at = 8 * eighth, end = ECL_LESSER(at + 8, features); at < end; at++)
            ecl_dots(PART(int16_t, batch) + at * batch, projections, batch, BLOCK, PART(int32_t, columns) + at * BLOCK);
    }
    SOLVING->count = 0;
    return true;
}

static void add_to_batch(edgecl_learner *learner, uint32_t first, uint32_t period, int32_t height) {
    const uint32_t batch = 2 * BLOCK, count = SOLVING->count++, shift = SOLVING->shift;
    const int16_t *values = PART(int16_t, values);
    int32_t sums[ECL_MOST_BLOCK] = {0};
    if (!period) ecl_dots(values, PART(int16_t, probes), MODEL.padded, BLOCK, sums);
    FOR_EACH_COLUMN(column, 0) {
        int32_t sum = sums[column];
        for (uint32_t at = first + column; period && at < MODEL.features; at += period) sum += height * values[at];
        PART(int16_t, projections)[column * batch + count] = (int16_t)(((sum >> (shift - 1)) + 1) >> 1);
    }
    ecl_scatter(values, MODEL.padded, batch, PART(int16_t, batch) + count);
}

/* Sets the columns to the scatter times the probes, or with a `period` times a comb that starts at `first`. */
static bool times_scatter(edgecl_learner *learner, uint32_t first, uint32_t period) {
    ecl_solving *s = SOLVING;
    const int32_t height = period ? comb_height(period) : 0;
    if (!s->at) memset(PART(int32_t, columns), 0, MODEL.features * BLOCK * sizeof(int32_t));
    for (; s->at < learner->now.examples; s->at++) {
        if (s->count == 2 * BLOCK && !add_batch(learner, s->count)) return false;
        if (!MAY(COLUMN_MACS + (period ? 0 : BLOCK * MODEL.features))) return false;
        if (take_residual(learner, s->at) > 1) add_to_batch(learner, first, period, height);
    }
    if ((s->count && !add_batch(learner, s->count)) || !MAY(BLOCK * COLUMN_MACS)) return false;
    const float unit = ecl_power_of_two(s->shift - PROBE_BITS) / s->ridge;
    for (uint32_t at = 0; at < MODEL.features * BLOCK; at++) {
        int32_t whole;
        memcpy(&whole, PART(float, columns) + at, sizeof whole);
        PART(float, columns)[at] = (float)whole * unit;
    }
    s->at = 0;
    return true;
}

/* Makes probes of the columns, or of their sums with the probes that gave them. */
static bool to_probes(edgecl_learner *learner, bool with_probes) {
    const float old_unit = with_probes ? 1.0f / PROBE_LENGTH : 0;
    IN_PIECES(column, SOLVING->at, BLOCK, 3 * COLUMN_MACS) {
        float squared = 0;
        FOR_EACH_FEATURE(at) {
            const float value = COLUMN(at, column) + (float)PROBE(at, column) * old_unit;
            squared += value * value;
        }
        const float unit = UNITS[column] = sqrtf(ECL_GREATER(squared, TINY)) / PROBE_LENGTH;
        FOR_EACH_FEATURE(at) {
            const float value = COLUMN(at, column) + (float)PROBE(at, column) * old_unit;
            PROBE(at, column) = (int16_t)ecl_rounded(value / unit, PROBE_LENGTH);
        }
    }
    return true;
}

/* Finds how much of each probe lies along each of the directions so far. */
static bool find_amounts(edgecl_learner *learner) {
    const uint32_t rank = learner->metric.rank, length = (rank + 7) / 8 * 8;
    const int8_t *directions = PART(int8_t, directions);
    const float *strengths = PART(float, strengths);
    int32_t *overlaps = PART(int32_t, overlaps);
    int16_t *values = PART(int16_t, values), *amounts = PART(int16_t, amounts);
    if (!SOLVING->at) memset(overlaps, 0, rank * BLOCK * sizeof(int32_t));
    IN_PIECES(row, SOLVING->at, rank, (BLOCK + 4) * MODEL.padded + 4 * BLOCK * ECL_VALUE_MACS) {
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
        UNITS[BLOCK + column] = step * UNITS[column];
    }
    return true;
}

/* Takes from each column what those amounts explain of its probe. */
static bool subtract_explained(edgecl_learner *learner) {
    const uint32_t rank = learner->metric.rank, length = (rank + 7) / 8 * 8;
    const int8_t *directions = PART(int8_t, directions);
    const float *units = UNITS + BLOCK;
    int16_t *across = PART(int16_t, across);
    IN_PIECES(at, SOLVING->at, MODEL.features, (BLOCK + 4) * length + BLOCK * ECL_VALUE_MACS) {
        int32_t sums[ECL_MOST_BLOCK] = {0};
        for (uint32_t row = 0; row < rank; row++) across[row] = directions[row * MODEL.padded + at];
        ecl_dots(across, PART(int16_t, amounts), length, BLOCK, sums);
        FOR_EACH_COLUMN(column, 0) COLUMN(at, column) -= (float)sums[column] * units[column];
    }
    return true;
}

static float product_of_columns(edgecl_learner *learner, uint32_t one, uint32_t other) {
    float sum = 0;
    FOR_EACH_FEATURE(at) sum += COLUMN(at, one) * COLUMN(at, other);
    return sum;
}

static float product_with_probe(edgecl_learner *learner, uint32_t column, uint32_t probe) {
    float sum = 0;
    FOR_EACH_FEATURE(at) sum += COLUMN(at, column) * (float)PROBE(at, probe);
    return sum * UNITS[probe];
}

static void subtract_column(edgecl_learner *learner, uint32_t from, uint32_t column, float times) {
    FOR_EACH_FEATURE(at) COLUMN(at, from) -= COLUMN(at, column) * times;
}

/* Modified Gram-Schmidt. */
static bool make_orthogonal(edgecl_learner *learner) {
    IN_PIECES(column, SOLVING->at, BLOCK, (BLOCK - column) * COLUMN_MACS) {
        const float squared = product_of_columns(learner, column, column);
        if (!(squared > TINY)) continue;
        FOR_EACH_COLUMN(later, column + 1)
            subtract_column(learner, later, column, product_of_columns(learner, column, later) / squared);
    }
    return true;
}

/* A symmetric rank-one update for each column. One that is only rounding noise gives a direction of zeros. */
static bool add_directions(edgecl_learner *learner) {
    IN_PIECES(column, SOLVING->at, BLOCK, (BLOCK + 3 - column) * COLUMN_MACS) {
        int8_t *direction = memset(PART(int8_t, directions) + learner->metric.rank * MODEL.padded, 0, MODEL.padded);
        float *strength = PART(float, strengths) + learner->metric.rank++, largest = 0;
        const float squared = product_of_columns(learner, column, column), length = UNITS[column] * PROBE_LENGTH;
        const float pivot = product_with_probe(learner, column, column) + DAMPING + RELATIVE_DAMPING * length * length;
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
            subtract_column(learner, later, column, product_with_probe(learner, column, later) / pivot);
    }
    return true;
}

/* The degrees of freedom about the class means. */
static uint32_t freedom_of(const edgecl_learner *learner) { return learner->now.examples - learner->classes; }

static float shrinkage_of(const edgecl_learner *learner) { return 0.3f + 40 / (float)(freedom_of(learner) + 20); }

/* The residuals' mean squared length in the new metric, once the columns hold the metric times a comb. */
static float spread_of(edgecl_learner *learner) {
    float trace = 0;
    FOR_EACH_FEATURE(at) trace += COLUMN(at, at % BLOCK);
    const float total = ECL_GREATER(trace * PROBE_LENGTH / (float)comb_height(BLOCK), 0) * SOLVING->ridge;
    return total / (float)freedom_of(learner);
}

/* Sums the residuals' squares by feature, and lists the `count` distances of those that have classmates. */
static bool measure_residuals(edgecl_learner *learner) {
    ecl_solving *s = SOLVING;
    uint64_t *by_feature = PART(uint64_t, sums);
    if (!s->at) memset(by_feature, 0, MODEL.features * sizeof(uint64_t));
    IN_PIECES(position, s->at, learner->now.examples, 2 * COLUMN_MACS) {
        const uint32_t members = take_residual(learner, position);
        if (members < 2) continue;
        uint64_t squared = 0;
        FOR_EACH_FEATURE(at) {
            const uint32_t square = (uint32_t)(PART(int16_t, values)[at] * PART(int16_t, values)[at]);
            squared += square, by_feature[at] += square;
        }
        s->longest = ECL_GREATER(squared, s->longest);
        PART(uint32_t, distances)[s->count++] = ecl_bits_of((float)(squared * members / (members - 1)));
    }
    return true;
}

/* Sets the threshold to a percentile of the distances, bit by bit. They are floats, whose bits sort as they do. */
static bool find_threshold(edgecl_learner *learner) {
    const uint32_t count = SOLVING->count, index = ECL_LESSER(count - 1, (count + 1) * KNOWN_PERCENT / 100);
    const uint32_t *distances = PART(uint32_t, distances);
    IN_PIECES(bit, SOLVING->at, 31, 4 * count) {
        const uint32_t found = bit ? ecl_bits_of(learner->metric.threshold) : 0, tried = found | 1u << (30 - bit);
        uint32_t below = 0;
        for (uint32_t at = 0; at < count; at++) below += distances[at] < tried;
        learner->metric.threshold = ecl_float_of(below <= index ? tried : found);
    }
    SOLVING->count = 0;
    return true;
}

/* Sets the search's shift and ridge, and gives the residuals' variance. */
static float scale_search(edgecl_learner *learner, uint64_t floor) {
    ecl_solving *s = SOLVING;
    const uint64_t *by_feature = PART(uint64_t, sums);
    uint64_t total = 0, widest = 0;
    FOR_EACH_FEATURE(at) total += by_feature[at], widest = ECL_GREATER(by_feature[at], widest);
    const uint64_t product = (ecl_root(total) + 1) * (ecl_root(widest) + 1) >> (30 - PROBE_BITS);
    for (uint64_t bound = ECL_GREATER(product, ecl_root(s->longest) + 1); bound; bound >>= 1) s->shift++;
    const float floored = (float)(total + floor * freedom_of(learner));
    s->ridge = shrinkage_of(learner) * floored / (float)MODEL.features;
    memset(PART(int16_t, probes), 0, BLOCK * MODEL.padded * sizeof(int16_t));
    return floored / (float)freedom_of(learner);
}

/* Where no class has two photos, the means' squares are summed into `longest` instead. */
static bool measure_means(edgecl_learner *learner) {
    IN_PIECES(label, SOLVING->at, MODEL.max_classes, COLUMN_MACS) {
        const int8_t *mean = PART(int8_t, means) + label * MODEL.padded;
        uint64_t total = 0;
        if (!PART(uint16_t, class_sizes)[label]) continue;
        FOR_EACH_FEATURE(at) total += (uint64_t)(mean[at] * mean[at]) << 2 * PART(uint8_t, mean_shifts)[label];
        SOLVING->longest += total;
    }
    return true;
}

static bool find_gain(edgecl_learner *learner) {
    ecl_metric *metric = &learner->metric;
    const uint64_t floor = ROUNDING_VARIANCE * MODEL.features;
    const float features = (float)MODEL.features, examples = (float)learner->now.examples;
    float variance;
    if (!MAY(BLOCK * COLUMN_MACS)) return false;
    if (freedom_of(learner)) {
        variance = scale_search(learner, floor);
    } else {
        const uint64_t between = SOLVING->longest / (2 * learner->classes);
        metric->threshold = (float)between;
        metric->spread = variance = (float)(between + floor);
    }
    metric->threshold += (float)floor;
    const float temperature = 0.7f + sqrtf(features) / 15 * (1 + 20 / (examples / (float)learner->classes));
    metric->gain = features / (temperature * shrinkage_of(learner) * variance);
    return true;
}

/* The last head's spread, in the new unit, serves for predictions until this one's is known. */
static bool find_exponent(edgecl_learner *learner) {
    ecl_metric *metric = &learner->metric;
    if (!SOLVING->at) SOLVING->highest = ECL_LOWEST_EXPONENT;
    IN_PIECES(position, SOLVING->at, learner->now.examples, MODEL.features + 4 * ECL_VALUE_MACS) {
        const int own = ecl_highest_exponent(learner, PART(uint16_t, order) + position, 1);
        SOLVING->highest = (int8_t)ECL_GREATER(own, SOLVING->highest);
    }
    const int finer = metric->exponent - SOLVING->highest;
    metric->spread = learner->work.had_head && finer * finer < 64 ? metric->spread * ecl_power_of_two(2 * finer) : 0;
    metric->exponent = SOLVING->highest, metric->rank = 0;
    return true;
}

static bool find_means(edgecl_learner *learner) {
    for (uint16_t *label = &SOLVING->label; *label < MODEL.max_classes; ++*label)
        if (PART(uint16_t, class_sizes)[*label] && !ecl_update_mean(learner, *label)) return false;
    return true;
}

static bool find_biases(edgecl_learner *learner) {
    IN_PIECES(label, SOLVING->at, MODEL.max_classes, PART(uint16_t, class_sizes)[label] ? ECL_BIAS_MACS : 4) {
        if (PART(uint16_t, class_sizes)[label]) ecl_update_bias(learner, label);
    }
    return true;
}

enum {
    EXPONENT, CENTRE, MEANS, MEASURE, THRESHOLD, GAIN, NEXT_BLOCK, TIMES_COMB, TIMES_PROBES, TIMES_LAST_COMB, PROBES,
    PROBES_WITH_OLD, AMOUNTS, SUBTRACT, ORTHOGONAL, DIRECTIONS, REPEAT, SPREAD, BIASES
};

#define DEFLATE PROBES, AMOUNTS, SUBTRACT
static const uint8_t passes[] = {
    EXPONENT, CENTRE, MEANS, MEASURE, THRESHOLD, GAIN,
    NEXT_BLOCK, TIMES_COMB, DEFLATE, DEFLATE, ORTHOGONAL, PROBES, TIMES_PROBES, PROBES_WITH_OLD, AMOUNTS, SUBTRACT,
    DIRECTIONS, REPEAT,
    TIMES_LAST_COMB, DEFLATE, SPREAD, BIASES};

/* Makes `pass` the one that follows the current one. */
static bool go_to(edgecl_learner *learner, uint8_t pass) {
    uint8_t at = 0;
    while (passes[at + 1] != pass) at++;
    SOLVING->pass = at;
    return true;
}

static bool run_pass(edgecl_learner *learner, int pass) {
    const uint32_t rank = learner->metric.rank;
    const bool varies = freedom_of(learner) > 0;
    switch (pass) {
    case EXPONENT: return find_exponent(learner);
    case CENTRE: return ecl_rounded_mean(learner, ECL_EVERY_LABEL, PART(int16_t, centre));
    case MEANS: return find_means(learner);
    case MEASURE: return varies ? measure_residuals(learner) : measure_means(learner);
    case THRESHOLD: return !varies || find_threshold(learner);
    case GAIN: return find_gain(learner) && (varies || go_to(learner, BIASES));
    case NEXT_BLOCK: /* A call ends after each block, so that the application can predict. */
        if (rank && learner->work.allowance.used) return false;
        return rank < rank_for(learner) || go_to(learner, TIMES_LAST_COMB);
    case TIMES_COMB: return times_scatter(learner, rank, rank_for(learner));
    case TIMES_PROBES: return times_scatter(learner, 0, 0);
    case TIMES_LAST_COMB: return times_scatter(learner, 0, BLOCK);
    case PROBES: return (!rank && passes[SOLVING->pass + 1] == AMOUNTS) || to_probes(learner, false);
    case PROBES_WITH_OLD: return to_probes(learner, true);
    case AMOUNTS: return !rank || find_amounts(learner);
    case SUBTRACT: return !rank || subtract_explained(learner);
    case ORTHOGONAL: return make_orthogonal(learner);
    case DIRECTIONS: return add_directions(learner);
    case REPEAT: return go_to(learner, NEXT_BLOCK);
    case SPREAD: return learner->metric.spread = spread_of(learner), true;
    default: return find_biases(learner);
    }
}

bool ecl_is_between_blocks(const edgecl_learner *learner) {
    const ecl_work *work = &learner->work;
    return work->job && work->stage == ECL_SOLVING && passes[work->of.solving.pass] == NEXT_BLOCK;
}

bool ecl_solve(edgecl_learner *learner) {
    learner->has_head = false;
    if (!learner->now.examples) return true;
    for (; SOLVING->pass < sizeof passes; SOLVING->pass++)
        if (!run_pass(learner, passes[SOLVING->pass])) return false;
    learner->has_head = !learner->fault;
    return true;
}
