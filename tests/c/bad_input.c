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

static uint32_t digest(void) { return digest_of(learner); }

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
    small.bytes = EDGECL_LEAST_FLASH_BYTES(SECTOR) - 1, odd.sector_bytes = 100, incomplete.erase = NULL;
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

static uint32_t older, newer; /* two checkpoints' digests */
static ecl_place older_place, newest;

static void prepare(void) {
    CHECK(!learn(41) && !edgecl_checkpoint(learner));
    older = digest(), older_place = learner->kept;
    CHECK(!learn(2) && !edgecl_checkpoint(learner));
    newer = digest(), newest = learner->kept;
    memcpy(whole_chip, chip, BYTES);
}

static ecl_head fresh_chip(void) {
    ecl_head head;
    memcpy(chip, whole_chip, BYTES);
    return *(ecl_head *)memcpy(&head, chip + newest.head, sizeof head);
}

static uint8_t *byte_at(const ecl_place *place, uint32_t part, uint32_t offset) {
    return chip + ecl_advance(place, part, offset);
}

static uint32_t record_at(uint32_t slot) {
    uint8_t entry[4];
    for (uint32_t i = 0; i < 4; i++) entry[i] = *byte_at(&newest, newest.index, 4 * slot + i);
    return entry[0] | (uint32_t)entry[1] << 8 | (uint32_t)entry[2] << 16 | (uint32_t)entry[3] << 24;
}

static void a_diverged_learner_is_not_committed(void) {
    fresh_chip();
    CHECK(!restart());
    ECL_PART(float, learner, weights)[3] = ecl_float_of(0x7FC00000);
    CHECK(edgecl_checkpoint(learner) == EDGECL_DIVERGED && !edgecl_restore(learner) && digest() == newer);
}

/* A failed read is tried again, and a failed page or sector is stepped past. */
static void each_callback_fails_once(void) {
    fresh_chip();
    generator = 7;
    CHECK(!restart() && !learn(3));
    const uint32_t state = digest();
    for (uint32_t failing = 1, reached = 1; reached; failing += 1 + failing % 3) {
        fresh_chip();
        generator = 7, until_failure = failing;
        CHECK(!restart() && !learn(3) && !edgecl_checkpoint(learner));
        reached = !until_failure, until_failure = 0;
        CHECK(digest() == state && !restart() && digest() == state);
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
    head.outputs++, head.sequence = 70, head.body_bytes = 100;
    head.head_crc = ecl_crc(0, &head, offsetof(ecl_head, head_crc));
    memcpy(chip + 3 * SECTOR, &head, sizeof head);
    CHECK(restart() == EDGECL_OTHER_MODEL && !edgecl_checkpoint(learner) && edgecl_used(learner).checkpoints == 71);
}

static void damage_heads_but(uint32_t one, uint32_t other) {
    for (uint32_t at = 0; at < BYTES; at += SECTOR)
        if (at != one && at != other && !memcmp(chip + at, "ECLK", 4)) chip[at + 9] ^= 1;
}

static void damage_falls_back(void) {
    for (int round = 0; round < 200; round++) {
        fresh_chip();
        const uint32_t parts[] = {newest.head, newest.front, newest.weights};
        const uint32_t lengths[] = {PAGE, newest.front_bytes, newest.weight_bytes};
        const int part = round % 3;
        *byte_at(&newest, parts[part], below(lengths[part])) ^= (uint8_t)(1u << below(8));
        const bool shared = part == 2 && newest.weights == older_place.weights;
        if (!shared) CHECK(restart() == (part ? EDGECL_RESTORED_OLDER : EDGECL_OK) && digest() == older);
        damage_heads_but(older_place.head, newest.head);
        *byte_at(&older_place, older_place.front, 5) ^= 1;
        CHECK(restart() == EDGECL_DAMAGED && edgecl_used(learner).images == 0);
    }
}

/* Checkpoints share examples. If one decays, the model and the other examples are restored all the same. */
static void a_decayed_example_costs_only_itself(void) {
    for (uint32_t slot = 0; slot < newest.examples; slot++) {
        fresh_chip(), damage_heads_but(newest.head, newest.head);
        chip[record_at(slot)] = 100; /* no such class */
        CHECK(restart() == EDGECL_RESTORED_OLDER);
        CHECK(edgecl_used(learner).images == 43 && edgecl_used(learner).examples == newest.examples - 1);
        const uint32_t state = digest();
        CHECK(!edgecl_checkpoint(learner) && !restart() && digest() == state);
    }
}

/* A buffer in RAM is compared with its copy, so the next checkpoint mends that. */
static void decay_is_mended_from_ram(void) {
    fresh_chip();
    CHECK(!restart());
    *byte_at(&newest, record_at(0), 3) ^= 1, *byte_at(&newest, newest.weights, 9) ^= 1;
    CHECK(!edgecl_checkpoint(learner) && !restart() && digest() == newer);
}

static int keep_piece(void *context, const void *bytes, uint32_t length) {
    memcpy(whole_chip + *(uint32_t *)context, bytes, length);
    *(uint32_t *)context += length;
    return 0;
}

static void go_on(void) {
    uint32_t label;
    learn(2 * EDGECL_BATCH), edgecl_rehearse(learner, 1, &label), edgecl_checkpoint(learner);
    CHECK(edgecl_predict(learner, image, &label, NULL, NULL) || label < EDGECL_MAX_CLASSES);
}

/* Their checksums are right, so only the reader's own checks stand in the way. */
static void forged_places_harm_nothing(void) {
    for (int round = 0; round < 600; round++) {
        fresh_chip();
        uint8_t *page = chip + newest.head;
        for (uint32_t changes = 1 + below(2); changes--;) {
            const uint32_t values[] = {0, UINT32_MAX, below(BYTES), below(BYTES) / PAGE * PAGE + below(2), BYTES};
            memcpy(page + sizeof(ecl_head) + 8 + 4 * below(sizeof(ecl_place) / 4), &values[below(5)], 4);
        }
        const uint32_t crc = ecl_crc(0, page, PAGE - 4);
        memcpy(page + PAGE - 4, &crc, 4);
        const edgecl_status status = restart();
        CHECK(status == EDGECL_RESTORED_OLDER || (status == EDGECL_OK && edgecl_used(learner).images == 43));
        go_on();
    }
}

/* A dump is a checkpoint of format 1. */
static void forged_bodies_harm_nothing(void) {
    uint32_t taken = 0, length = 0;
    fresh_chip();
    CHECK(!restart());
    memset(whole_chip, 0xFF, BYTES);
    CHECK(!edgecl_dump(learner, keep_piece, &length));
    for (int round = 0; round < 2000; round++) {
        ecl_head head;
        memcpy(&head, memcpy(chip, whole_chip, BYTES), sizeof head);
        uint8_t *body = chip + PAGE;
        for (uint32_t changes = 1 + below(3); changes--;) {
            uint32_t kind = below(3), reach = kind == 2 ? head.body_bytes : 130, at = below(reach);
            body[kind == 1 ? head.body_bytes - 1 - below(600) : at] = below(3) ? (uint8_t)below(256) : 0xFF;
        }
        if (!below(10)) head.body_bytes = below(2) ? below(head.body_bytes) : (uint32_t)ecl_draw(&generator);
        head.body_crc = ecl_crc(0, body, ECL_LESSER(head.body_bytes, BYTES / 2 - PAGE));
        head.head_crc = ecl_crc(0, &head, offsetof(ecl_head, head_crc));
        memcpy(chip, &head, sizeof head);
        edgecl_status status = restart();
        CHECK(status == EDGECL_OK || (status == EDGECL_DAMAGED && !edgecl_used(learner).images));
        taken += !status;
        go_on();
    }
    CHECK(taken > 200 && taken < 1800);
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
    a_decayed_example_costs_only_itself();
    if (!EDGECL_BUFFER_IN_FLASH) decay_is_mended_from_ram();
    forged_places_harm_nothing();
    forged_bodies_harm_nothing();
    return 0;
}
