#ifndef EXAMPLE_H
#define EXAMPLE_H

#include "edgecl_board.h"

#ifdef __cplusplus
extern "C" {
#endif

edgecl_status run_example(void);

void say(const char *line); /* each SDK's main file has its own */

#ifdef __cplusplus
}
#endif

#endif
