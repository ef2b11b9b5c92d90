/* Counts the pieces of a job, and says which of them a call is to do. */
#include "slice.h"

enum { PIECE_VALUES = 4096 };

bool ecl_slice_opens(ecl_slice *slice, int level) {
    const uint64_t within = (UINT64_C(1) << level) - 1;
    slice->at = (slice->at | within) + 1;
    return !slice->stopped && (slice->at | within) >= slice->resume;
}

bool ecl_slice_takes(ecl_slice *slice, uint32_t macs) {
    if (slice->stopped || ++slice->at < slice->resume) return false;
    if (ecl_take(&slice->allowance, macs)) return true;
    slice->resume = slice->at, slice->stopped = true;
    return false;
}

ecl_range ecl_next_piece(ecl_slice *slice, int from, int count, int unit, int values) {
    if (!slice) return (ecl_range){from, count};
    for (const int most = (PIECE_VALUES / (unit * values) + 1) * unit; from < count && !slice->stopped; from += most) {
        const int length = ECL_LESSER(most, count - from);
        if (ECL_DUE(slice, length * values * ECL_VALUE_MACS)) return (ecl_range){from, from + length};
    }
    return (ecl_range){count, count};
}

void ecl_in_pieces(ecl_slice *slice, ecl_task *task, const void *job, int count, int unit, int values) {
    ECL_FOR_EACH_PIECE(own, slice, count, unit, values) task(job, own);
}
