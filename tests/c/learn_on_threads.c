/* Learns from its input on as many threads as its argument says. It writes each image's logits and then the whole
 * state, and to standard error the most shares of one split and the number of Winograd's matrix products.
 * Link it with --wrap for ecl_multiply, and with threads for ecl_split too. */
#include <stdio.h>
#include <stdlib.h>

#include "edgecl_model.h"
#include "kernels.h"

static int most_shares = 1, products;

void __real_ecl_multiply(const ecl_product *product);

void __wrap_ecl_multiply(const ecl_product *product) {
    __atomic_add_fetch(&products, 1, __ATOMIC_RELAXED);
    __real_ecl_multiply(product);
}

#ifdef EDGECL_THREADS
void __real_ecl_split(ecl_task *task, const void *job, int count, int unit, int shares);

void __wrap_ecl_split(ecl_task *task, const void *job, int count, int unit, int shares) {
    if (shares > 1 && shares > most_shares) most_shares = shares;
    __real_ecl_split(task, job, count, unit, shares);
}
#else
#define ecl_use_threads(count) (void)(count)
#define ecl_end_threads()
#endif

static int put(void *file, const void *bytes, uint32_t length) { return fwrite(bytes, 1, length, file) < length; }

int main(int count, char **arguments) {
    static uint64_t arena[(EDGECL_ARENA_BYTES + 7) / 8];
    static uint8_t image[EDGECL_IMAGE_BYTES];
    float logits[EDGECL_MAX_CLASSES];
    uint32_t label;
    edgecl_learner *learner;
    ecl_use_threads(atoi(arguments[count - 1]));
    if (edgecl_init(&learner, arena, sizeof arena, NULL)) return 1;
    for (uint32_t seen = 0; fread(image, sizeof image, 1, stdin); seen++) {
        if (edgecl_learn(learner, image, seen % 4)) return 2;
        if (edgecl_predict(learner, image, &label, NULL, logits) || put(stdout, logits, sizeof logits)) return 3;
    }
    if (edgecl_flush(learner) || edgecl_dump(learner, put, stdout)) return 4;
    ecl_end_threads();
    fprintf(stderr, "%d %d\n", most_shares, products);
    return 0;
}
