/* Writing a checkpoint, a step at a time.
 *
 * The state is compared with the kept checkpoint, and only what differs is appended to the ring: examples, then the
 * counters and waiting images, the weights, and an index of where each example lies. The oldest examples are copied
 * too, a few at a time, so that the ring always has room for a checkpoint of everything.
 */
#include "learner.h"

#define PAGE EDGECL_PAGE_BYTES
#define PIECES_A_STEP 16
#define AGES 128 /* the bins of a histogram */

static const ecl_buffer *const buffer = &ecl_model.buffer;

enum { IDLE, COMPARE_MODEL, COMPARE_RECORDS, END_JOURNAL, PLAN, RECORDS, MODEL, INDEX, LAST_PAGE, HEAD, ADOPT };

static ecl_progress enter(ecl_writer *writer, int phase) {
    writer->phase = (uint8_t)phase, writer->slot = writer->offset = 0, writer->cursor = writer->draft.records;
    return ECL_DONE;
}

static bool flash_has(edgecl_learner *learner, uint32_t address, const uint8_t *bytes, uint32_t length) {
    uint8_t copy[PAGE];
    return ecl_fetch(learner, &learner->kept, address, copy, length) && ecl_same(copy, bytes, length);
}

/* Where the flash has a slot's record, or ECL_NOWHERE. For a buffer in RAM, the kept index says so. */
static uint32_t copy_of(edgecl_learner *learner, uint32_t slot) {
    uint32_t address = ECL_PART(uint32_t, learner, addresses)[slot];
    if (buffer->in_flash) return learner->exported ? ECL_NOWHERE : address;
    const ecl_place *kept = &learner->kept;
    if (address & ECL_UNSAVED || kept->index == ECL_NOWHERE || slot >= kept->examples) return ECL_NOWHERE;
    /* The slots are visited in order, so the index is walked only once. */
    ecl_writer *writer = &learner->writer;
    if (slot < writer->index_slot || !slot) writer->index_slot = 0, writer->index_at = kept->index;
    writer->index_at = ecl_advance(kept, writer->index_at, 4 * (slot - writer->index_slot)), writer->index_slot = slot;
    if (ecl_fetch(learner, kept, writer->index_at, &address, sizeof address)) return address;
    if (writer->phase != COMPARE_RECORDS) ecl_fail(learner, EDGECL_FLASH_FAILED);
    return ECL_NOWHERE;
}

/* How far an address lies before the end of the kept checkpoint: 0 in the journal, and UINT32_MAX if it is in
 * neither. */
static uint32_t age_of(const edgecl_learner *learner, uint32_t address) {
    const ecl_place *kept = &learner->kept;
    if (address >= kept->ring_bytes) return UINT32_MAX;
    if (ecl_distance(kept, kept->end, address) < learner->log.journal_sectors) return 0;
    const uint32_t age = ecl_distance(kept, address, kept->end);
    return age && age <= kept->span ? age : UINT32_MAX;
}

static bool stays(const edgecl_learner *learner, uint32_t address) {
    return learner->writer.indexed && age_of(learner, address) <= learner->writer.oldest;
}

static ecl_progress compare_model(edgecl_learner *learner, ecl_writer *writer) {
    const bool in_front = writer->offset < writer->draft.front_bytes;
    uint32_t length;
    const uint8_t *bytes = ecl_model_piece(learner, writer->offset, &length);
    if (!length) return writer->draft.body_crc = writer->draft.model_crc, enter(writer, COMPARE_RECORDS);
    if (!writer->offset) writer->cursor = learner->kept.front;
    if (writer->offset == writer->draft.front_bytes) writer->cursor = learner->kept.weights;
    length = ECL_LESSER(length, PAGE);
    writer->draft.model_crc = ecl_crc(writer->draft.model_crc, bytes, length);
    if (writer->draft.weights != ECL_NOWHERE && !(in_front && writer->changed)) {
        const bool same = flash_has(learner, writer->cursor, bytes, length);
        writer->changed |= !same;
        if (!same && !in_front) writer->draft.weights = ECL_NOWHERE;
        if (same) writer->cursor = ecl_advance(&learner->kept, writer->cursor, length);
    }
    writer->offset += length;
    return ECL_DONE;
}

/* Reads at most `room` bytes of the record in hand, and moves on. */
static uint32_t next_piece(edgecl_learner *learner, ecl_writer *writer, uint8_t *piece, uint32_t room) {
    const uint32_t left = ecl_record_piece(learner, writer->slot, writer->offset, piece, room);
    if (left <= room) writer->slot++, writer->offset = 0;
    else writer->offset += room;
    return ECL_LESSER(left, room);
}

static ecl_progress compare_records(edgecl_learner *learner, ecl_writer *writer) {
    const uint32_t slot = writer->slot;
    if (slot == learner->now.examples)
        return enter(writer, writer->changed || writer->draft.body_crc != learner->kept.body_crc ? END_JOURNAL : IDLE);
    if (!writer->offset) writer->cursor = copy_of(learner, slot);
    uint8_t piece[PAGE];
    const uint32_t length = next_piece(learner, writer, piece, PAGE);
    writer->draft.body_crc = ecl_crc(writer->draft.body_crc, piece, length);
    if (buffer->in_flash) return ECL_DONE;
    if (writer->cursor != ECL_NOWHERE && flash_has(learner, writer->cursor, piece, length)) {
        writer->cursor = ecl_advance(&learner->kept, writer->cursor, length);
    } else {
        ECL_PART(uint32_t, learner, addresses)[slot] |= ECL_UNSAVED;
        writer->cursor = ECL_NOWHERE, writer->changed |= learner->kept.index != ECL_NOWHERE;
    }
    return ECL_DONE;
}

/* The most bytes that this checkpoint and what it needs may span, so that the next one fits. Unless its
 * journal ran full, twice as long a one is taken to be enough. */
static int64_t longest_span(const edgecl_learner *learner) {
    const uint64_t wanted = 2 * (uint64_t)ECL_GREATER(ecl_written(learner), PAGE + ecl_batch_record_bytes());
    const uint64_t journal =
        learner->writer.for_journal ? ecl_model.journal_bytes : ECL_LESSER(wanted, ecl_model.journal_bytes);
    return (int64_t)learner->kept.ring_bytes - ecl_worn_bytes(learner) - ecl_margin(learner)
        - ecl_whole_sectors(learner, ecl_model.checkpoint_bytes) - ecl_whole_sectors(learner, journal);
}

/* Chooses the age beyond which records are copied.
 *
 * Some must be, to keep within `longest_span`. If only those were, a run of old records would all come due at once. So
 * a small checkpoint copies ahead, up to a quarter of a whole one's size, whatever later ones could not copy in time if
 * half of their bytes were copies. It aims short of that span, since one that writes the weights can copy less. */
static ecl_progress plan(edgecl_learner *learner, ecl_writer *writer) {
    const ecl_place *kept = &learner->kept;
    const uint32_t width = kept->span / AGES + 1, examples = learner->now.examples;
    uint32_t bytes_of_age[AGES] = {0};
    int64_t bytes = (int64_t)ecl_written(learner) + writer->draft.front_bytes + 4 * (int64_t)examples;
    for (uint32_t slot = 0; slot <= examples; slot++) { /* the weights are taken as one more record */
        const uint32_t age = age_of(learner, slot < examples ? copy_of(learner, slot) : writer->draft.weights);
        const uint32_t size = slot < examples ? ecl_record_bytes(learner, slot) : writer->draft.weight_bytes;
        if (age == UINT32_MAX) bytes += size;
        else if (age) bytes_of_age[(age - 1) / width] += size;
    }
    const int64_t longest = longest_span(learner), aim = longest - ecl_model.checkpoint_bytes / 8;
    int64_t due = 0, older = 0;
    for (uint32_t bins = AGES; bins; bins--) {
        older += bytes_of_age[bins - 1];
        if (bytes_of_age[bins - 1]) due = ECL_GREATER(due, 2 * older - (aim - bytes - (int64_t)bins * width));
    }
    uint32_t bins = AGES;
    for (; bins; due -= bytes_of_age[bins - 1], bytes += bytes_of_age[--bins]) {
        const int64_t span = (int64_t)ecl_whole_sectors(learner, (uint64_t)bins * width)
            + ecl_whole_sectors(learner, (uint64_t)bytes);
        const uint32_t with_bin = ecl_whole_sectors(learner, (uint64_t)bytes + bytes_of_age[bins - 1]);
        const bool copies_ahead = due > 0 && with_bin <= ecl_model.checkpoint_bytes / 4;
        if (bytes_of_age[bins - 1] && span <= longest && !copies_ahead) break;
    }
    /* Without an index, all the records are written in order. That fits even in the least region. */
    writer->indexed = ecl_whole_sectors(learner, (uint64_t)bytes) <= ECL_LESSER(ecl_room(learner), longest);
    writer->oldest = (uint32_t)ECL_LESSER((uint64_t)bins * width, kept->span);
    writer->draft.records = ecl_next_address(learner);
    return enter(writer, RECORDS);
}

static ecl_progress write_records(edgecl_learner *learner, ecl_writer *writer) {
    uint8_t piece[PAGE];
    if (writer->slot == learner->now.examples) {
        writer->draft.front = ecl_next_address(learner);
        return enter(writer, MODEL);
    }
    if (!writer->offset && stays(learner, copy_of(learner, writer->slot))) writer->slot++;
    else ecl_put(learner, piece, next_piece(learner, writer, piece, PAGE - learner->log.filled));
    return ECL_DONE;
}

static ecl_progress write_model(edgecl_learner *learner, ecl_writer *writer) {
    uint32_t length;
    const uint8_t *bytes = ecl_model_piece(learner, writer->offset, &length);
    if (writer->offset == writer->draft.front_bytes) {
        if (stays(learner, writer->draft.weights)) length = 0;
        else writer->draft.weights = ecl_next_address(learner);
    }
    writer->offset += ecl_put(learner, bytes, length);
    if (length) return ECL_DONE;
    writer->draft.index = writer->indexed ? ecl_next_address(learner) : ECL_NOWHERE;
    return enter(writer, writer->indexed ? INDEX : LAST_PAGE);
}

/* Where the new checkpoint has the record in hand. Those that it wrote lie end to end. */
static uint32_t new_address(edgecl_learner *learner, ecl_writer *writer, bool move_on) {
    const uint32_t old = copy_of(learner, writer->slot), address = writer->cursor;
    if (stays(learner, old)) return old;
    if (move_on) writer->cursor = ecl_advance(&learner->kept, address, ecl_record_bytes(learner, writer->slot));
    return address;
}

static ecl_progress write_index(edgecl_learner *learner, ecl_writer *writer) {
    if (writer->slot == learner->now.examples) return enter(writer, LAST_PAGE);
    const bool ends = PAGE - learner->log.filled >= 4 - writer->offset;
    const uint32_t address = new_address(learner, writer, ends);
    writer->offset += ecl_put(learner, (const uint8_t *)&address + writer->offset, 4 - writer->offset);
    if (ends) writer->slot++, writer->offset = 0;
    return ECL_DONE;
}

static ecl_progress write_head(edgecl_learner *learner, ecl_writer *writer) {
    if (!writer->offset) learner->sequence++; /* a head that fails may be whole all the same */
    writer->offset = 1;
    const ecl_progress progress = ecl_write_head(learner, &writer->draft, writer->indexed ? writer->oldest : 0);
    return progress == ECL_DONE ? enter(writer, ADOPT) : progress;
}

static void finish(edgecl_learner *learner) {
    for (uint32_t slot = 0; slot < learner->now.examples && !buffer->in_flash; slot++)
        ECL_PART(uint32_t, learner, addresses)[slot] &= ~ECL_UNSAVED;
    learner->writer.phase = IDLE;
}

/* Takes the new checkpoint as the kept one, and points a buffer in flash at its records. */
static void adopt(edgecl_learner *learner, ecl_writer *writer) {
    for (; buffer->in_flash && writer->slot < learner->now.examples; writer->slot++) {
        const uint32_t address = new_address(learner, writer, true);
        ECL_PART(uint32_t, learner, addresses)[writer->slot] = address;
    }
    finish(learner);
    ecl_keep(learner, &writer->draft);
    learner->exported = learner->superseded = false;
    if (!learner->fault) return;
    /* The index is half moved. What was just committed is the same state. */
    learner->fault = EDGECL_OK;
    if (!ecl_load(learner, &writer->draft, false)) ecl_load_exported(learner);
    learner->fault = EDGECL_FLASH_FAILED;
}

/* Does about a page's work. */
static ecl_progress write_piece(edgecl_learner *learner, ecl_writer *writer) {
    const int phase = writer->phase;
    if (phase == END_JOURNAL || phase == LAST_PAGE) {
        const ecl_progress progress = ecl_write_page(learner, phase == END_JOURNAL);
        return progress == ECL_DONE ? enter(writer, phase + 1) : progress;
    }
    if (phase > PLAN && learner->log.filled == PAGE) return ecl_write_page(learner, false);
    switch (phase) {
    case COMPARE_MODEL: return compare_model(learner, writer);
    case COMPARE_RECORDS: return compare_records(learner, writer);
    case PLAN: return plan(learner, writer);
    case RECORDS: return write_records(learner, writer);
    case MODEL: return write_model(learner, writer);
    case INDEX: return write_index(learner, writer);
    default: return write_head(learner, writer);
    }
}

void ecl_checkpoint_begin(edgecl_learner *learner, bool for_journal) {
    ecl_checkpoint_abandon(learner);
    ecl_writer *writer = &learner->writer;
    *writer = (ecl_writer){.phase = COMPARE_MODEL, .for_journal = for_journal, .draft = learner->kept};
    ecl_measure_model(&learner->now, &writer->draft);
    writer->draft.model_crc = 0;
    writer->changed = for_journal || learner->superseded || (buffer->in_flash && learner->exported)
        || !ecl_kept_head_is_whole(learner);
}

bool ecl_checkpoint_step(edgecl_learner *learner) {
    ecl_writer *writer = &learner->writer;
    for (int piece = 0; piece < PIECES_A_STEP && writer->phase != IDLE && !learner->fault; piece++) {
        if (write_piece(learner, writer) != ECL_DONE) break;
        if (writer->phase == ADOPT) adopt(learner, writer);
    }
    if (learner->fault) ecl_checkpoint_abandon(learner);
    else if (writer->phase == IDLE) finish(learner);
    return writer->phase != IDLE;
}

void ecl_checkpoint_abandon(edgecl_learner *learner) {
    if (learner->writer.phase >= END_JOURNAL) ecl_rewind(learner, learner->writer.phase == END_JOURNAL);
    if (learner->writer.phase != IDLE) finish(learner);
}

uint32_t ecl_batch_record_bytes(void) {
    return (uint32_t)ecl_model.recipe.batch * (ECL_RECORD_HEAD_BYTES + buffer->longest);
}

bool ecl_journal_is_full(const edgecl_learner *learner) {
    if (!buffer->in_flash) return false;
    return learner->exported || (uint64_t)ecl_written(learner) + ecl_batch_record_bytes() > learner->log.journal_end;
}

bool ecl_journal_erase_step(edgecl_learner *learner) {
    if (!buffer->in_flash) return false;
    const ecl_progress progress = ecl_erase_to(learner, ecl_written(learner) + ecl_batch_record_bytes());
    if (progress == ECL_FAILED) ecl_rewind(learner, true);
    return progress == ECL_AGAIN;
}
