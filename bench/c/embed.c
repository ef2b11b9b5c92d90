/* An int8 network alone, on the simulator's platforms: for each image that it is sent, the features and their cost. */
#include "edgecl_model.h"
#include "network.h"
#include "platform.h"

/* Each is exactly as large as promised, so that the sanitizers see any step outside. */
static uint8_t image[IMAGE_BYTES], scratch[SCRATCH_BYTES] __attribute__((aligned(8)));
static float features[FEATURES];

void sim_serve(void) {
    for (;;) {
        sim_receive(image, sizeof image);
        const uint64_t before = sim_instructions();
        ecl_network_embed(&ecl_backbone, image, scratch, features);
        const uint64_t after = sim_instructions();
        const uint32_t cost[2] = {(uint32_t)(after - before), sim_stack_bytes()};
        sim_send(cost, sizeof cost);
        sim_send(features, sizeof features);
    }
}
