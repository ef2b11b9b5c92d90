/* The learner on the simulator's flash, here kept in RAM: power cuts, ECC, stuck bits, outages, wear and steps.
 * The first argument names a test, the second is the size of a sector, and the third the region's surplus in sectors
 * over EDGECL_FLASH_BYTES, or "least". */
#include <setjmp.h>

#include "fuzz.h"
#include "learner.h"
#include "nor.h"
#include "platform.h"

#define PAGE EDGECL_PAGE_BYTES

/* The start of the simulator's file. See nor.c. */
static struct {
    uint32_t bytes, sector;
    uint64_t programs;
    uint32_t ecc, reads_before_outage, failed_reads, stuck[3];
    uint32_t erases[];
} *chip;
static uint8_t *saved, image[EDGECL_IMAGE_BYTES];
static uint64_t arena[(EDGECL_ARENA_BYTES + 7) / 8];
static uint32_t file_bytes, programmed[4096], programs;
static edgecl_learner *learner;
static edgecl_flash nor;
static jmp_buf power_cut;

void sim_file_read(uint32_t at, void *into, uint32_t length) { memcpy(into, (uint8_t *)chip + at, length); }

void sim_file_write(uint32_t at, const void *bytes, uint32_t length) { memcpy((uint8_t *)chip + at, bytes, length); }

void sim_exit(int status) {
    CHECK(status == SIM_POWER_CUT);
    longjmp(power_cut, 1);
}

static int note_and_program(void *context, uint32_t address, const void *page) {
    programmed[programs++ % 4096] = address;
    return nor.program(context, address, page);
}

static uint8_t *data(void) { return (uint8_t *)chip + file_bytes - chip->bytes; } /* inverted */

static uint32_t erases(void) {
    uint32_t total = 0;
    for (uint32_t sector = 0; sector < chip->bytes / chip->sector; sector++) total += chip->erases[sector];
    return total;
}

static void no_cut(void) { sim_plan_cut(UINT32_MAX, 0); }

static edgecl_status restart(void) {
    edgecl_flash flash = nor = sim_flash();
    flash.program = note_and_program;
    memset(arena, 0xA5, sizeof arena);
    const edgecl_status status = edgecl_init(&learner, arena, sizeof arena, &flash);
    return status ? status : edgecl_restore(learner);
}

static uint32_t digest(void) { return digest_of(learner); }

/* An image depends only on its number, so a state does too, however it was reached. */
static edgecl_status learn_one(void) {
    uint64_t own = edgecl_used(learner).images;
    const uint32_t levels = 1 + ecl_below(&own, 256), label = ecl_below(&own, EDGECL_MAX_CLASSES);
    for (uint32_t i = 0; i < sizeof image; i++) image[i] = (uint8_t)ecl_below(&own, levels);
    return edgecl_learn(learner, image, label);
}

static void learn(uint32_t images) {
    while (images--) CHECK(!learn_one());
}

enum { MOST_IMAGES = 700, FILLED = 60 };
static uint32_t digests[MOST_IMAGES];

static uint32_t images(void) { return (uint32_t)edgecl_used(learner).images; }

static void check_state(uint32_t least, uint32_t most) {
    CHECK(least <= images() && images() <= most && most < MOST_IMAGES && digest() == digests[images()]);
}

static void commit_and_restart(void) {
    const uint32_t committed = images();
    CHECK(!edgecl_checkpoint(learner) && !restart());
    check_state(committed, committed);
}

/* Notes the state after each image, then leaves a full buffer in the flash. */
static void prepare(void) {
    CHECK(restart() == EDGECL_NO_CHECKPOINT);
    for (uint32_t each = 0; each < MOST_IMAGES; each++) digests[each] = digest(), learn(1);
    memset(chip->erases, 0, file_bytes - sizeof *chip);
    CHECK(restart() == EDGECL_NO_CHECKPOINT);
    learn(FILLED), commit_and_restart();
}

static void save(void) { memcpy(saved, chip, file_bytes); }

static void go_back(void) { memcpy(chip, saved, file_bytes); }

static void stick(int which, uint32_t address) {
    chip->stuck[which] = 16 * (address + 1) + 2 * 3 + (data()[address] >> 3 & 1);
}

/* Learns and commits, and says whether the planned cut came. */
static bool is_cut(uint32_t operation, uint32_t more) {
    sim_plan_cut(operation, 0);
    if (setjmp(power_cut)) return true;
    learn(more);
    CHECK(!edgecl_checkpoint(learner));
    return no_cut(), false;
}

/* A cut at every write of each wake, and another in the wake that follows it, for a few times round the ring. */
static void cuts(void) {
    chip->ecc = 1;
    for (uint32_t wake = 0, cut = 0; wake < 12 || !cut; wake++) {
        const uint32_t before = images(), more = wake % 4 == 3 ? 11 : 1;
        save();
        for (uint32_t operation = 0;; operation++, cut++) {
            go_back();
            CHECK(!restart());
            if (!is_cut(operation, more)) break;
            CHECK(!restart());
            check_state(before, before + more);
            const uint32_t recovered = images();
            is_cut(below(6), 1);
            CHECK(!restart());
            check_state(recovered, recovered + 1);
            learn(1), commit_and_restart();
        }
    }
}

/* A bit sticks in each page that a wake writes, in turn. */
static void stuck(void) {
    for (uint32_t more = 1; more < 20; more += 9) {
        uint32_t pages[256], count;
        const uint32_t before = images(), spare = edgecl_spare_flash(learner);
        CHECK(spare >= 2 * chip->sector);
        save(), programs = 0, learn(more);
        CHECK(!edgecl_checkpoint(learner) && (count = programs) <= 256);
        memcpy(pages, programmed, sizeof pages);
        uint8_t *written = memcpy(malloc(file_bytes), chip, file_bytes);
        for (uint32_t page = 0; page < count; page++) {
            memcpy(chip, written, file_bytes);
            stick(0, pages[page] + below(PAGE));
            const uint32_t bit = chip->stuck[0];
            go_back(), chip->stuck[0] = bit;
            CHECK(!restart());
            if (is_cut(below(2 * count), more)) CHECK(!restart());
            check_state(before, before + more);
            learn(before + more - images()), commit_and_restart();
            for (uint32_t wake = 0; wake < 12; wake++) learn(1 + below(6)), commit_and_restart();
            CHECK(edgecl_spare_flash(learner) == spare - chip->sector);
        }
        memcpy(chip, written, file_bytes), free(written);
        CHECK(!restart());
    }
}

/* Two bits anywhere are always stepped past. */
static void two_stuck(void) {
    save();
    for (int round = 0; round < 25; round++) {
        go_back();
        CHECK(!restart());
        for (int which = 0; which < 2; which++) chip->stuck[which] = 16 * (below(chip->bytes) + 1) + below(16);
        CHECK(!restart());
        for (int wake = 0; wake < 25; wake++) learn(below(4) ? 1 : 1 + below(20)), commit_and_restart();
    }
}

/* The chip does not answer for a while. That must never pass for a torn checkpoint. */
static void outages(void) {
    static const uint32_t lengths[] = {1, 2, 5, 1000000};
    learn(1), commit_and_restart(), save();
    const uint32_t before = images();
    for (uint32_t reads = 0, refused = 0; reads < 3000 || !refused; reads += 1 + reads / 40) {
        for (int length = 0; length < 4; length++) {
            go_back(), chip->reads_before_outage = reads, chip->failed_reads = lengths[length];
            edgecl_status status = restart();
            CHECK(status || images() == before);
            if (!status) status = learn_one();
            if (!status) status = edgecl_checkpoint(learner);
            CHECK(status == EDGECL_OK || status == EDGECL_FLASH_FAILED);
            refused += status != EDGECL_OK, chip->failed_reads = 0;
            CHECK(!restart());
            check_state(before + !status, before + 1);
        }
    }
}

/* Nothing is written for nothing, and a wake writes a small part of the state, evenly over the region. */
static void wear(void) {
    uint32_t before = erases(), most = 0, least = UINT32_MAX;
    programs = 0;
    CHECK(!edgecl_checkpoint(learner) && !restart() && !edgecl_flush(learner) && !edgecl_checkpoint(learner));
    CHECK(!programs && erases() == before);
    for (uint32_t wake = 0; wake < 300; wake++) {
        const uint64_t macs = edgecl_used(learner).macs;
        CHECK(!restart() && edgecl_used(learner).macs == macs);
        before = erases(), programs = 0;
        learn(1);
        CHECK(!edgecl_checkpoint(learner) && !edgecl_checkpoint(learner));
        most = ECL_GREATER(most, ECL_GREATER(programs * PAGE, (erases() - before) * chip->sector));
    }
    CHECK(most <= ecl_model.checkpoint_bytes / 4);
    most = 0;
    for (uint32_t sector = 0; sector < chip->bytes / chip->sector; sector++)
        most = ECL_GREATER(most, chip->erases[sector]), least = ECL_LESSER(least, chip->erases[sector]);
    CHECK(most <= least + 1);
    commit_and_restart();
}

/* Each step is bounded, predictions may come between them, and a checkpoint may be given up after any. */
static void steps(void) {
    for (uint32_t round = 0, label; round < 150; round++) {
        for (uint32_t more = 1 + below(7); more--;) {
            if (ecl_journal_is_full(learner))
                for (ecl_checkpoint_begin(learner, true); ecl_checkpoint_step(learner);) continue;
            uint32_t before = erases();
            while (ecl_journal_erase_step(learner)) CHECK(erases() == ++before);
            learn(1);
            CHECK(erases() == before);
        }
        ecl_checkpoint_begin(learner, false);
        for (uint32_t left = below(40), more = 1; more && left; left--) {
            const uint32_t before = erases();
            programs = 0, more = ecl_checkpoint_step(learner);
            CHECK(!learner->fault && erases() <= before + 1 && programs <= 16);
            CHECK(!edgecl_predict(learner, image, &label, NULL, NULL));
            check_state(0, MOST_IMAGES - 1);
        }
        ecl_checkpoint_abandon(learner);
        if (below(2)) commit_and_restart();
    }
}

/* The region changes its size between two starts. */
static void growth(void) {
    const uint32_t sector = chip->sector;
    for (uint32_t wakes = 0; wakes < 12; wakes++) {
        for (uint32_t wake = 0; wake < wakes; wake++) learn(1), commit_and_restart();
        const uint32_t bytes = chip->bytes, spare = edgecl_spare_flash(learner);
        memcpy(saved, data(), bytes);
        memset(chip->erases, 0, (file_bytes += sector + 4 + sector / PAGE) - sizeof *chip);
        chip->bytes += sector;
        memcpy(data(), saved, bytes);
        CHECK(!restart());
        for (uint32_t wake = 0; edgecl_spare_flash(learner) != spare + sector; wake++) {
            CHECK(wake < 100);
            learn(1), commit_and_restart();
        }
    }
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {
        {"cuts", cuts}, {"stuck", stuck}, {"two_stuck", two_stuck}, {"outages", outages},
        {"wear", wear}, {"steps", steps}, {"growth", growth},
    };
    CHECK(count == 4);
    const uint32_t sector = (uint32_t)atoi(arguments[2]), surplus = sector * (uint32_t)atoi(arguments[3]);
    const uint32_t bytes =
        strcmp(arguments[3], "least") ? EDGECL_FLASH_BYTES(sector) + surplus : EDGECL_LEAST_FLASH_BYTES(sector);
    file_bytes = (uint32_t)sizeof *chip + 4 * (bytes / sector) + bytes / PAGE + bytes;
    chip = calloc(file_bytes + 16 * sector, 1), saved = malloc(file_bytes + 16 * sector);
    chip->bytes = bytes, chip->sector = sector;
    prepare();
    for (size_t each = 0; each < sizeof tests / sizeof *tests; each++)
        if (!strcmp(arguments[1], tests[each].name)) return tests[each].run(), 0;
    return 1;
}
