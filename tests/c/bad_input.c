/* Wrong arguments, callbacks that fail, and checkpoints that are damaged or forged. */
#include "fuzz.h"
#include "learner.h"

#define SECTOR 512u
#define BYTES EDGECL_FLASH_BYTES(SECTOR)
#define PAGE EDGECL_PAGE_BYTES

static uint8_t chip[BYTES], whole_chip[BYTES], image[EDGECL_IMAGE_BYTES];
static uint8_t arena[EDGECL_ARENA_BYTES] __attribute__((aligned(8)));
static uint32_t until_failure; /* 0 for none */
static int worn; /* programs then do nothing, and say that they worked */
static edgecl_learner *learner;

static int fails(void) { return until_failure && !--until_failure; }

static int read_chip(void *context, uint32_t address, void *into, uint32_t length) {
    CHECK(address <= BYTES && length <= BYTES - address);
    return fails() || !memcpy(into, (uint8_t *)context + address, length);
}

static int program_chip(void *context, uint32_t address, const void *page) {
    CHECK(address < BYTES && address % PAGE == 0);
    if (fails()) return 1;
    for (uint32_t i = 0; i < PAGE && !worn; i++) ((uint8_t *)context)[address + i] &= ((const uint8_t *)page)[i];
    return 0;
}

static int erase_chip(void *context, uint32_t address) {
    CHECK(address < BYTES && address % SECTOR == 0);
    return fails() || !memset((uint8_t *)context + address, 0xFF, SECTOR);
}

static const edgecl_flash flash = {chip, BYTES, SECTOR, read_chip, program_chip, erase_chip};

static int digest_piece(void *context, const void *bytes, uint32_t length) {
    if (length != PAGE || memcmp(bytes, "ECLK", 4)) *(uint32_t *)context = ecl_crc(*(uint32_t *)context, bytes, length);
    return 0;
}

/* Of the state, without the head, which has the checkpoint's number. */
static uint32_t digest(void) {
    uint32_t crc = 0;
    CHECK(!edgecl_dump(learner, digest_piece, &crc));
    return crc;
}

static edgecl_status restart(void) {
    edgecl_status status = edgecl_init(&learner, arena, sizeof arena, &flash);
    return status ? status : edgecl_restore(learner);
}

static edgecl_status learn(uint32_t images) {
    edgecl_status worst = EDGECL_OK;
    while (images--) {
        fill(image, sizeof image, 256);
        edgecl_status status = edgecl_learn(learner, image, below(EDGECL_MAX_CLASSES));
        worst = ECL_GREATER(status, worst);
    }
    return worst;
}

static void wrong_arguments(void) {
    uint32_t label;
    edgecl_flash small = flash, odd = flash, incomplete = flash;
    small.bytes--, odd.sector_bytes = 100, incomplete.erase = NULL;
    memset(arena, 7, sizeof arena);
    CHECK(edgecl_init(&learner, arena, sizeof arena - 1, &flash) == EDGECL_BAD_ARENA && !learner);
    CHECK(edgecl_init(&learner, arena + 4, sizeof arena, &flash) == EDGECL_BAD_ARENA && arena[4] == 7);
    CHECK(edgecl_init(&learner, NULL, sizeof arena, &flash) == EDGECL_BAD_ARGUMENT);
    CHECK(edgecl_init(&learner, arena, sizeof arena, &small) == EDGECL_BAD_FLASH);
    CHECK(edgecl_init(&learner, arena, sizeof arena, &odd) == EDGECL_BAD_FLASH);
    CHECK(edgecl_init(&learner, arena, sizeof arena, &incomplete) == EDGECL_BAD_ARGUMENT);
    CHECK(edgecl_learn(learner, image, 0) == EDGECL_BAD_ARGUMENT && edgecl_used(learner).images == 0);

    CHECK(!edgecl_init(&learner, arena, sizeof arena, NULL));
    CHECK(edgecl_checkpoint(learner) == EDGECL_BAD_FLASH && edgecl_restore(learner) == EDGECL_BAD_FLASH);
    CHECK(learn(1) == (EDGECL_BUFFER_IN_FLASH ? EDGECL_BAD_FLASH : EDGECL_OK));

    CHECK(restart() == EDGECL_NO_CHECKPOINT);
    const uint32_t before = digest();
    CHECK(edgecl_predict(learner, image, &label, NULL, NULL) == EDGECL_NO_CLASSES);
    CHECK(edgecl_learn(learner, image, EDGECL_MAX_CLASSES) == EDGECL_BAD_LABEL);
    CHECK(edgecl_learn(learner, image, 65536) == EDGECL_BAD_LABEL);
    CHECK(edgecl_learn(learner, NULL, 0) == EDGECL_BAD_ARGUMENT);
    CHECK(edgecl_rehearse(learner, 1, NULL) == EDGECL_BAD_ARGUMENT);
    CHECK(digest() == before && !edgecl_class_name(EDGECL_KNOWN_CLASSES));
}

static uint32_t older, newer, newest_at; /* two checkpoints' digests, and where the second starts */

static void prepare(void) {
    CHECK(!learn(41) && !edgecl_checkpoint(learner));
    older = digest();
    CHECK(!learn(2) && !edgecl_checkpoint(learner));
    newer = digest(), newest_at = learner->kept_area * learner->area_bytes;
    memcpy(whole_chip, chip, BYTES);
}

static ecl_head fresh_chip(void) {
    ecl_head head;
    memcpy(chip, whole_chip, BYTES);
    return *(ecl_head *)memcpy(&head, chip + newest_at, sizeof head);
}

static void a_diverged_learner_is_not_committed(void) {
    fresh_chip();
    CHECK(!restart());
    ECL_PART(float, learner, weights)[3] = ecl_float_of(0x7FC00000);
    CHECK(edgecl_checkpoint(learner) == EDGECL_DIVERGED && !edgecl_restore(learner) && digest() == newer);
}

static void each_callback_fails_once(void) {
    for (uint32_t failing = 1, reached = 1; reached; failing++) {
        const uint32_t sequence = fresh_chip().sequence;
        until_failure = failing;
        edgecl_status status = restart();
        if (!status) status = learn(3);
        const int learned = !status;
        uint32_t left = until_failure, state = 0;
        if (learned) until_failure = 0, state = digest(), until_failure = left, status = edgecl_checkpoint(learner);
        reached = !until_failure, until_failure = 0;
        CHECK(status == (reached ? EDGECL_FLASH_FAILED : EDGECL_OK));
        if (learned) CHECK(digest() == state && !edgecl_checkpoint(learner));
        CHECK(!restart());
        if (learned) CHECK(digest() == state);
        else CHECK(digest() == newer || edgecl_used(learner).checkpoints > sequence); /* a full journal's */
    }
}

static void worn_flash_is_noticed(void) {
    fresh_chip();
    CHECK(!restart() && !learn(1));
    worn = 1;
    CHECK(edgecl_checkpoint(learner) == EDGECL_FLASH_FAILED && edgecl_checkpoint(learner) == EDGECL_FLASH_FAILED);
    worn = 0;
    CHECK(!restart() && digest() == newer);
}

static void so_is_a_worn_journal(void) {
    fresh_chip();
    CHECK(!restart());
    edgecl_status status = EDGECL_OK;
    for (worn = 1; !status;) status = learn(1);
    worn = 0;
    const uint64_t images = edgecl_used(learner).images;
    CHECK(status == EDGECL_FLASH_FAILED && !learn(40) && !edgecl_checkpoint(learner));
    CHECK(!restart() && edgecl_used(learner).images == images + 40);
}

static void another_exports_numbers_are_not_used_again(void) {
    ecl_head head = fresh_chip();
    memset(chip, 0xFF, BYTES);
    head.outputs++, head.sequence = 70;
    head.head_crc = ecl_crc(0, &head, offsetof(ecl_head, head_crc));
    memcpy(chip + BYTES / 2, &head, sizeof head);
    CHECK(restart() == EDGECL_OTHER_MODEL && !edgecl_checkpoint(learner) && edgecl_used(learner).checkpoints == 71);
}

static void damage_falls_back(void) {
    for (int round = 0; round < 300; round++) {
        const ecl_head head = fresh_chip();
        const int in_head = round % 4 == 0;
        chip[newest_at + (in_head ? below(sizeof head) : PAGE + below(head.body_bytes))] ^= (uint8_t)(1u << below(8));
        CHECK(restart() == (in_head ? EDGECL_OK : EDGECL_RESTORED_OLDER) && digest() == older);
        chip[(newest_at ? 0 : learner->area_bytes) + PAGE + 5] ^= 1;
        CHECK(restart() == EDGECL_DAMAGED && edgecl_used(learner).images == 0);
    }
}

/* Their checksums are right, so only the reader's own checks stand in the way. */
static void forgeries_harm_nothing(void) {
    uint32_t taken = 0, label;
    for (int round = 0; round < 4000; round++) {
        ecl_head head = fresh_chip();
        uint8_t *body = chip + newest_at + PAGE;
        for (uint32_t changes = 1 + below(3); changes--;) {
            uint32_t kind = below(3), reach = kind == 2 ? head.body_bytes : 130, at = below(reach);
            body[kind == 1 ? head.body_bytes - 1 - below(600) : at] = below(3) ? (uint8_t)below(256) : 0xFF;
        }
        if (!below(10)) head.body_bytes = below(2) ? below(head.body_bytes) : (uint32_t)ecl_draw(&generator);
        head.body_crc = ecl_crc(0, body, ECL_LESSER(head.body_bytes, BYTES / 2 - PAGE));
        head.head_crc = ecl_crc(0, &head, offsetof(ecl_head, head_crc));
        memcpy(chip + newest_at, &head, sizeof head);
        edgecl_status status = restart();
        CHECK(status == EDGECL_OK || (status == EDGECL_RESTORED_OLDER && digest() == older));
        taken += !status;
        learn(2 * EDGECL_BATCH), edgecl_rehearse(learner, 1, &label), edgecl_checkpoint(learner);
        CHECK(edgecl_predict(learner, image, &label, NULL, NULL) || label < EDGECL_MAX_CLASSES);
    }
    CHECK(taken > 400 && taken < 3600);
}

int main(void) {
    wrong_arguments();
    prepare();
    a_diverged_learner_is_not_committed();
    each_callback_fails_once();
    worn_flash_is_noticed();
    if (EDGECL_BUFFER_IN_FLASH) so_is_a_worn_journal();
    another_exports_numbers_are_not_used_again();
    damage_falls_back();
    forgeries_harm_nothing();
    return 0;
}
