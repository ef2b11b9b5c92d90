/* NOR flash in a file that outlives the process. flash_file.py makes it and reads its wear. */
#ifndef SIM_NOR_H
#define SIM_NOR_H

#include "edgecl.h"

edgecl_flash sim_flash(void);

/* Plans a power cut, in the operation after `operations` more. Reads count only `with_reads`. */
void sim_plan_cut(uint32_t operations, int with_reads);

#endif
