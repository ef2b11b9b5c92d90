/* How much one call of edgecl_work may still do. Both learners cut their work into pieces, and ask before each. */
#ifndef ECL_ALLOWANCE_H
#define ECL_ALLOWANCE_H

#include <stdbool.h>
#include <stdint.h>

/* Other work counts as the MACs that take about as long. An erase takes a call to itself. */
enum { ECL_VALUE_MACS = 8 /* a pass over one value */, ECL_PAGE_MACS = 62500 /* programming a page of flash */ };
#define ECL_WHOLE_CALL UINT32_MAX

/* One of zeros allows everything. */
typedef struct {
    uint32_t left;
    bool limited, used;
} ecl_allowance;

static inline ecl_allowance ecl_allow(uint32_t macs) { return (ecl_allowance){macs, macs != UINT32_MAX, false}; }

/* Whether the next piece may be done now. A call's first piece always may, so the work goes on under any limit. */
static inline bool ecl_take(ecl_allowance *allowance, uint32_t macs) {
    if (!allowance->limited) return true;
    if (allowance->used && macs > allowance->left) return false;
    allowance->left -= macs < allowance->left ? macs : allowance->left;
    return allowance->used = true;
}

#endif
