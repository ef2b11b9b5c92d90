/* Stopping in the middle of nested loops, and going on from there in a later call.
 *
 * No loop's variables are kept. The later call runs the same loops again, and passes over the pieces that are done. So
 * all that changes the learner must be inside a piece, and the loops' bounds must not depend on what later pieces
 * change. The pieces keep their order, so the results have the same bits however the work is cut.
 *
 * A piece's position is its operation, its section of that, and its number there. Whole operations and sections are
 * passed over at once. A null slice stands for a call that does everything.
 */
#ifndef ECL_SLICE_H
#define ECL_SLICE_H

#include "allowance.h"
#include "threads.h"

typedef struct {
    ecl_allowance allowance;
    uint64_t at, resume; /* positions: of the loops, and of the first piece that is not done */
    bool stopped;
} ecl_slice;

enum { ECL_SECTION = 24, ECL_OPERATION = 44 }; /* their lowest bits in a position */

bool ecl_slice_opens(ecl_slice *slice, int level);
bool ecl_slice_takes(ecl_slice *slice, uint32_t macs);

/* Starts a section or an operation, and gives whether any of it may be due. */
#define ECL_OPENS(slice, level) (!(slice) || ecl_slice_opens(slice, level))
/* Whether to do the next piece in this call. */
#define ECL_DUE(slice, macs) (!(slice) || ecl_slice_takes(slice, (uint32_t)(macs)))
#define ECL_STOPPED(slice) ((slice) && (slice)->stopped)

/* Starts the positions again, for the next loops. */
static inline void ecl_slice_restart(ecl_slice *slice) {
    if (slice) slice->at = slice->resume = 0;
}

/* Cuts `count` things into pieces of whole `unit`s, and runs the next statement for each range `own` that is due. A
 * thing costs as much as a pass over this many `values`. */
#define ECL_FOR_EACH_PIECE(own, slice, count, unit, values) \
    for (ecl_range own = ecl_next_piece(slice, 0, count, unit, values); own.from < own.to; \
         own = ecl_next_piece(slice, own.to, count, unit, values))
ecl_range ecl_next_piece(ecl_slice *slice, int from, int count, int unit, int values);

/* The same for each `index` that starts a unit. */
#define ECL_FOR_EACH_DUE(index, slice, count, unit, values) \
    ECL_FOR_EACH_PIECE(own, slice, count, unit, values) \
        for (int index = own.from; index < own.to; index += (unit))

/* The same for a task. */
void ecl_in_pieces(ecl_slice *slice, ecl_task *task, const void *job, int count, int unit, int values);

#endif
