/* Writes the log to flash, and reuses the segments whose photos have gone. head_flash.h has the bytes.
 *
 * A page that a power cut has torn may read as erased, so nothing is added to a segment after a restart. To
 * free a segment, its live entries are copied to the open one. It is erased only when it is opened again.
 * A segment whose page does not read back is worn: the work goes on in another, and it is not used again.
 */
#include "head_flash.h"

#define PAGE EDGECL_PAGE_BYTES
#define PHOTO_BYTES (ECL_ENTRY_BYTES + RECORD_BYTES)
#define NONE learner->segments

enum { KEPT_FREE = 2, LEVELLING_PERIOD = 8 };

typedef char sizes_are_as_stored[ECL_SEGMENT_HEAD_BYTES == 36 && sizeof(ecl_snapshot_head) == 24 ? 1 : -1];

static uint32_t least_segments(uint32_t segment_bytes) {
    const uint32_t photos = (segment_bytes - ECL_SEGMENT_HEAD_BYTES) / PHOTO_BYTES;
    return (MODEL.slots + photos - 1) / photos + MODEL.spare_segments;
}

edgecl_status ecl_attach_flash(edgecl_learner *learner, const edgecl_flash *flash) {
    if (!flash->read || !flash->program || !flash->erase) return EDGECL_BAD_ARGUMENT;
    const uint32_t sector = flash->sector_bytes;
    if (!sector || sector % PAGE || sector / PAGE > UINT16_MAX) return EDGECL_BAD_FLASH;
    const uint32_t bytes = (MODEL.least_segment_bytes + sector - 1) / sector * sector;
    if (flash->bytes / bytes < least_segments(bytes)) return EDGECL_BAD_FLASH;
    learner->flash = *flash;
    learner->segment_bytes = bytes;
    learner->segments = ECL_LESSER(flash->bytes / bytes, MODEL.most_segments);
    learner->cursor = learner->segments - 1;
    return EDGECL_OK;
}

uint32_t edgecl_spare_flash(const edgecl_learner *learner) {
    if (!learner || !learner->segments) return 0;
    uint32_t spare = learner->segments - least_segments(learner->segment_bytes);
    for (int each = 0; each < ECL_MOST_WORN; each++) spare += !learner->worn[each];
    return spare * learner->segment_bytes;
}

/* With error correction (ECC), a torn page cannot be read. That is told from a failing chip by reading elsewhere. */
static bool chip_answers(edgecl_learner *learner) {
    for (uint32_t segment = 0, word; !learner->fault && segment < learner->segments; segment++)
        if (!learner->flash.read(learner->flash.context, segment * learner->segment_bytes, &word, sizeof word))
            return true;
    learner->fault = EDGECL_FLASH_FAILED;
    return false;
}

bool ecl_read_flash(edgecl_learner *learner, uint32_t address, void *into, uint32_t length) {
    if (!learner->flash.read(learner->flash.context, address, into, length)) return true;
    if (chip_answers(learner) && !learner->flash.read(learner->flash.context, address, into, length)) return true;
    chip_answers(learner); /* in case it has failed again since */
    memset(into, 0, length);
    return false;
}

void ecl_read_photo(edgecl_learner *learner, uint32_t place, uint8_t *record) {
    if (!ecl_read_flash(learner, place + (uint32_t)sizeof(ecl_entry_head), record, RECORD_BYTES))
        learner->fault = EDGECL_FLASH_FAILED;
}

bool ecl_read_entry(edgecl_learner *learner, uint32_t address, uint32_t length) {
    const uint32_t checked = (uint32_t)sizeof(ecl_entry_head) + length;
    uint32_t crc;
    if (!ecl_read_flash(learner, address, PART(uint8_t, entry), checked + 4)) return false;
    memcpy(&crc, PART(uint8_t, entry) + checked, sizeof crc);
    return crc == ecl_crc(0, PART(uint8_t, entry), checked);
}

static bool is_worn(const edgecl_learner *learner, uint32_t segment) {
    return learner->worn[0] == segment + 1 || learner->worn[1] == segment + 1;
}

/* Closes the open segment after a failure. */
static bool give_up_segment(edgecl_learner *learner) {
    if (chip_answers(learner)) learner->worn[1] = learner->worn[0], learner->worn[0] = (uint16_t)(learner->cursor + 1);
    learner->at = learner->end = 0;
    return false;
}

/* A worn page may say that it was programmed, so it is read back. */
static bool program(edgecl_learner *learner, uint32_t address) {
    uint8_t piece[64];
    bool same = !learner->flash.program(learner->flash.context, address, PART(uint8_t, page));
    for (uint32_t at = 0; same && at < PAGE; at += sizeof piece)
        same = ecl_read_flash(learner, address + at, piece, sizeof piece)
            && !memcmp(piece, PART(uint8_t, page) + at, sizeof piece);
    return same || give_up_segment(learner);
}

static bool append(edgecl_learner *learner, const uint8_t *bytes, uint32_t length) {
    while (length) {
        const uint32_t used = learner->at % PAGE, count = ECL_LESSER(length, PAGE - used);
        memcpy(PART(uint8_t, page) + used, bytes, count);
        learner->at += count, bytes += count, length -= count;
        if (used + count == PAGE && !program(learner, learner->at - PAGE)) return false;
    }
    return true;
}

static bool finish_page(edgecl_learner *learner) {
    const uint32_t used = learner->at % PAGE;
    if (!used) return true;
    memset(PART(uint8_t, page) + used, 0xFF, PAGE - used);
    learner->at += PAGE - used;
    return program(learner, learner->at - PAGE);
}

/* Adds the head and the checksum to the `length` bytes that follow the head's place in `entry`. */
static bool append_entry(edgecl_learner *learner, uint8_t *entry, uint32_t serial, uint32_t key, uint32_t length) {
    const ecl_entry_head head = {serial, (uint16_t)key, (uint16_t)length};
    const uint32_t crc = ecl_crc(0, memcpy(entry, &head, sizeof head), (uint32_t)sizeof head + length);
    memcpy(entry + sizeof head + length, &crc, sizeof crc);
    return append(learner, entry, ECL_ENTRY_BYTES + length);
}

/* Gives whether this call may do a piece. If not, the change has paused. */
static bool may(edgecl_learner *learner, uint32_t macs) { return !(CHANGING->paused = !MAY(macs)); }

static bool open_segment(edgecl_learner *learner, uint32_t segment) {
    if (segment == NONE || learner->fault || !finish_page(learner)) return false;
    learner->cursor = segment;
    learner->at = learner->end = 0;
    const uint32_t start = segment * learner->segment_bytes;
    uint32_t *erased = &CHANGING->erased;
    for (; *erased < learner->segment_bytes; *erased += learner->flash.sector_bytes) {
        if (!may(learner, ECL_WHOLE_CALL)) return false;
        if (learner->flash.erase(learner->flash.context, start + *erased)) return *erased = 0, give_up_segment(learner);
    }
    *erased = 0;
    learner->at = start, learner->end = start + learner->segment_bytes;
    uint8_t entry[ECL_SEGMENT_HEAD_BYTES];
    const ecl_segment_head head = {
        ECL_SEGMENT_MAGIC, ecl_exported_head().origin, learner->first_sequence, ECL_SEGMENT_VERSION,
        (uint16_t)(learner->segment_bytes / PAGE), (uint16_t)MODEL.slots, (uint16_t)MODEL.max_classes,
        {learner->worn[0], learner->worn[1]}};
    memcpy(entry + sizeof(ecl_entry_head), &head, sizeof head);
    return append_entry(learner, entry, ++learner->sequence, ECL_SEGMENT_KEY, sizeof head);
}

static bool can_be_reused(const edgecl_learner *learner, uint32_t segment) {
    return !is_worn(learner, segment) && !(segment == learner->cursor && learner->end);
}

/* Counts those with nothing live, and finds the next of them and the one with the least. They take turns.
 * It leaves each segment's live bytes in the map's tallies. */
uint32_t ecl_free_segments(edgecl_learner *learner, uint32_t *next_free, uint32_t *emptiest) {
    uint32_t *live = memset(PART(uint32_t, tallies), 0, learner->segments * sizeof(uint32_t)), count = 0;
    for (uint32_t slot = 0; slot < MODEL.slots; slot++) {
        const uint32_t place = PART(uint32_t, places)[slot];
        if (place > ECL_IN_RAM) live[place / learner->segment_bytes] += PHOTO_BYTES;
    }
    if (learner->snapshot_at) live[learner->snapshot_at / learner->segment_bytes] += learner->snapshot_bytes;
    *next_free = *emptiest = NONE;
    for (uint32_t step = 1; step <= learner->segments; step++) {
        const uint32_t segment = (learner->cursor + step) % learner->segments;
        if (!can_be_reused(learner, segment)) continue;
        if (!live[segment] && !count++) *next_free = segment;
        if (live[segment] && (*emptiest == NONE || live[segment] < live[*emptiest])) *emptiest = segment;
    }
    return count;
}

/* Copies the entry at `*place` to the open segment, or to `spare` if that is full. */
static bool move_entry(edgecl_learner *learner, uint32_t *place, uint32_t spare) {
    const bool is_snapshot = place == &learner->snapshot_at;
    ecl_entry_head head;
    if (!ecl_read_flash(learner, *place, &head, sizeof head)) return false;
    const bool has_its_length = is_snapshot ? head.length == learner->snapshot_bytes - ECL_ENTRY_BYTES
        : head.length == RECORD_BYTES || head.length == RECORD_BYTES + sizeof(ecl_stored_counters);
    if (!has_its_length || !ecl_read_entry(learner, *place, head.length)) return false;
    /* Only the newest entry's counters are needed. */
    const uint32_t length = is_snapshot || head.serial == learner->serial ? head.length : RECORD_BYTES;
    if (learner->end - learner->at < ECL_ENTRY_BYTES + length && !open_segment(learner, spare)) return false;
    if (!may(learner, (length / PAGE + 1) * ECL_PAGE_MACS)) return false;
    *place = learner->at;
    return append_entry(learner, PART(uint8_t, entry), head.serial, head.key, length);
}

static bool empty_segment(edgecl_learner *learner, uint32_t segment, uint32_t spare) {
    for (uint32_t slot = 0; slot <= MODEL.slots; slot++) {
        uint32_t *place = slot < MODEL.slots ? PART(uint32_t, places) + slot : &learner->snapshot_at;
        if (*place <= ECL_IN_RAM || *place / learner->segment_bytes != segment) continue;
        if (learner->cursor == spare && learner->end) spare = NONE;
        if (!move_entry(learner, place, spare)) return false;
    }
    return true;
}

static uint32_t snapshot_length(uint32_t name_bytes) {
    return (uint32_t)sizeof(ecl_snapshot_head) + ECL_BITMAP_BYTES(MODEL.slots) + name_bytes;
}

/* Photos that never leave would spare their segments, and wear out the others. So each is emptied in its turn. */
static uint32_t due_for_levelling(edgecl_learner *learner) {
    const uint32_t segment = learner->sequence / LEVELLING_PERIOD % learner->segments;
    const bool is_due = learner->sequence % LEVELLING_PERIOD == 0 && learner->sequence > learner->segments;
    return is_due && PART(uint32_t, tallies)[segment] && can_be_reused(learner, segment) ? segment : NONE;
}

/* Nothing new is written unless segments are free. So if a cut leaves none, the newest holds only copies. */
static bool find_room(edgecl_learner *learner, uint32_t bytes) {
    ecl_changing *change = CHANGING;
    for (; change->rounds < 3 * learner->segments; change->rounds++) {
        uint32_t emptied = change->emptied;
        if (!change->paused) {
            const uint32_t count = ecl_free_segments(learner, &learner->spare, &emptied);
            const uint32_t due = due_for_levelling(learner);
            if (count >= KEPT_FREE && (learner->end - learner->at) / PAGE * PAGE >= bytes) return finish_page(learner);
            if (count >= KEPT_FREE && due != NONE) emptied = due;
            else if (count > KEPT_FREE) emptied = NONE;
        }
        change->paused = false, change->emptied = (uint16_t)emptied;
        const uint32_t spare = learner->spare;
        if (!(emptied == NONE ? open_segment(learner, spare) : empty_segment(learner, emptied, spare))) break;
    }
    return false;
}

bool ecl_make_room(edgecl_learner *learner, bool for_photo) {
    const uint32_t names = ECL_LESSER(learner->name_bytes + ECL_NAME_BYTES, MODEL.name_bytes);
    const uint32_t length = for_photo ? RECORD_BYTES + (uint32_t)sizeof(ecl_stored_counters) : snapshot_length(names);
    ecl_changing *change = CHANGING;
    for (; learner->segments && !find_room(learner, ECL_ENTRY_BYTES + length); change->failures++) {
        if (change->paused || change->failures == ECL_MOST_WORN || learner->fault) return false;
        if (!ecl_find_places_again(learner)) return false;
        change->rounds = change->erased = 0;
    }
    return true;
}

static uint16_t share_at(edgecl_learner *learner, uint32_t place) {
    uint32_t serial;
    ecl_read_flash(learner, place, &serial, sizeof serial);
    return ecl_share_of(serial);
}

void ecl_vacate(edgecl_learner *learner, uint32_t slot) {
    uint32_t *place = PART(uint32_t, places) + slot;
    const uint16_t share = *place > ECL_IN_RAM ? share_at(learner, *place) : ecl_share_of(slot + 1);
    learner->check = (uint16_t)(learner->check - share);
    *place = ECL_NOWHERE;
}

/* Takes the next serial, and gives the counters for the entry that will have it. */
static ecl_stored_counters start_change(edgecl_learner *learner) {
    const ecl_head_counters *now = &learner->now, exported = ecl_exported_head().counters;
    learner->check = (uint16_t)(learner->check + ecl_share_of(++learner->serial));
    return (ecl_stored_counters){
        now->spent - exported.spent, (uint32_t)(now->images - exported.images), (uint16_t)now->undoable,
        learner->check};
}

static bool write_change(edgecl_learner *learner, uint32_t key, uint32_t length, uint32_t *place) {
    *place = learner->at;
    return append_entry(learner, PART(uint8_t, entry), learner->serial, key, length) && finish_page(learner);
}

/* The spare segment was free before the change, so a cut in the second try still leaves all that went before. */
static bool commit(edgecl_learner *learner, uint32_t key, uint32_t length, uint32_t *place) {
    if (learner->fault) return false;
    if (CHANGING->retrying || !write_change(learner, key, length, place)) {
        CHANGING->retrying = true, CHANGING->paused = false;
        if (!open_segment(learner, learner->spare) || !finish_page(learner)) return false;
        if (!write_change(learner, key, length, place)) return false;
    }
    learner->storage = ECL_STORED;
    return true;
}

bool ecl_commit_photo(edgecl_learner *learner, uint32_t slot) {
    PART(uint32_t, places)[slot] = ECL_IN_RAM;
    if (!learner->segments) return true;
    if (!CHANGING->retrying) {
        const ecl_stored_counters counters = start_change(learner);
        memcpy(ECL_PAYLOAD, PART(uint8_t, record), RECORD_BYTES);
        memcpy(ECL_PAYLOAD + RECORD_BYTES, &counters, sizeof counters);
    }
    return commit(learner, slot, RECORD_BYTES + (uint32_t)sizeof(ecl_stored_counters), PART(uint32_t, places) + slot);
}

static void draft_snapshot(edgecl_learner *learner) {
    if (learner->snapshot_at) learner->check = (uint16_t)(learner->check - share_at(learner, learner->snapshot_at));
    learner->snapshot_bytes = ECL_ENTRY_BYTES + snapshot_length(learner->name_bytes);
    const ecl_snapshot_head head = {start_change(learner), MODEL.slots, MODEL.max_classes};
    uint8_t *bitmap = memset(ECL_PAYLOAD + sizeof head, 0, ECL_BITMAP_BYTES(MODEL.slots));
    memcpy(ECL_PAYLOAD, &head, sizeof head);
    for (uint32_t slot = 0; slot < MODEL.slots; slot++)
        if (PART(uint32_t, places)[slot]) bitmap[slot / 8] |= (uint8_t)(1u << slot % 8);
    memcpy(bitmap + ECL_BITMAP_BYTES(MODEL.slots), PART(char, names), learner->name_bytes);
}

bool ecl_commit_snapshot(edgecl_learner *learner) {
    if (!learner->segments) return true;
    if (!CHANGING->retrying) draft_snapshot(learner);
    return commit(learner, ECL_SNAPSHOT_KEY, snapshot_length(learner->name_bytes), &learner->snapshot_at);
}
