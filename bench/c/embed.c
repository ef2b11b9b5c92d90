/* An int8 network alone, on the simulator's platforms: for each image that it is sent, the features and their cost. */
#include <string.h>

#include "edgecl_model.h"
#include "network.h"
#include "platform.h"

/* The sanitizers see any step outside the arrays. On a board, a guard after the scratch shows writes beyond it. */
#if defined(__arm__) || (defined(__riscv) && !defined(__linux__))
enum { GUARD_BYTES = 256 };
#else
enum { GUARD_BYTES = 0 };
#endif
enum { RUBBISH = 0x5B };

static uint8_t image[IMAGE_BYTES], scratch[SCRATCH_BYTES + GUARD_BYTES] __attribute__((aligned(8)));
static float features[FEATURES];

void sim_serve(void) {
    for (;;) {
        sim_receive(image, sizeof image);
        memset(scratch, RUBBISH, sizeof scratch);
        const uint64_t before = sim_instructions();
        ecl_network_embed(&ecl_backbone, image, scratch, features);
        const uint64_t after = sim_instructions();
        for (size_t at = SCRATCH_BYTES; at < sizeof scratch; at++)
            if (scratch[at] != RUBBISH) sim_exit(SIM_FAULT);
        const uint32_t cost[2] = {(uint32_t)(after - before), sim_stack_bytes()};
        sim_send(cost, sizeof cost);
        sim_send(features, sizeof features);
    }
}
