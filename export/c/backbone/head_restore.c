/* Reads the log back from flash. head_flash.h has the bytes. Only entries whose checksums hold are trusted. */
#include "head_flash.h"

#define COUNTER_BYTES ((uint32_t)sizeof(ecl_stored_counters))
#define SEQUENCES PART(uint32_t, tallies) /* by segment; 0 for one that is not this learner's */
#define SERIALS PART(uint32_t, serials)

typedef struct {
    edgecl_status status;
    uint32_t newest_sequence, snapshot_serial, counted_serial;
    ecl_stored_counters counters;
} finding;

/* Sets SEQUENCES, leaving out those from `ignored` on. */
static void find_segments(edgecl_learner *learner, uint32_t ignored, finding *found) {
    for (uint32_t segment = 0; segment < learner->segments; segment++) {
        const bool whole = ecl_read_entry(learner, segment * learner->segment_bytes, sizeof(ecl_segment_head));
        ecl_entry_head entry;
        ecl_segment_head head, own = ecl_own_segment_head(learner);
        memcpy(&entry, PART(uint8_t, entry), sizeof entry), memcpy(&head, ECL_PAYLOAD, sizeof head);
        SEQUENCES[segment] = 0;
        if (entry.key != ECL_SEGMENT_KEY || head.magic != ECL_SEGMENT_MAGIC) continue;
        own.first_sequence = head.first_sequence;
        if (whole && entry.serial >= learner->sequence) learner->sequence = entry.serial, learner->cursor = segment;
        if (!whole || memcmp(&head, &own, sizeof head)) {
            const edgecl_status status = whole ? EDGECL_OTHER_MODEL : EDGECL_DAMAGED;
            found->status = ECL_GREATER(status, found->status);
        } else if (entry.serial < ignored && (SEQUENCES[segment] = entry.serial) > found->newest_sequence) {
            found->newest_sequence = entry.serial, learner->first_sequence = head.first_sequence;
        }
    }
}

static bool is_plausible(ecl_entry_head head) {
    const uint32_t fixed = COUNTER_BYTES + ECL_BITMAP_BYTES;
    if (head.key == ECL_SNAPSHOT_KEY) return head.length > fixed && head.length - fixed <= MODEL.name_bytes;
    return head.key < MODEL.slots && (head.length == RECORD_BYTES || head.length == RECORD_BYTES + COUNTER_BYTES);
}

/* Of two copies of one entry, that in the newer segment counts, so the other's segment is free again. */
static bool supersedes(edgecl_learner *learner, uint32_t serial, uint32_t at, uint32_t old_serial, uint32_t old_at) {
    if (serial != old_serial) return serial > old_serial;
    return SEQUENCES[at / learner->segment_bytes] > SEQUENCES[old_at / learner->segment_bytes];
}

/* The whole entry at `address` has just been read. */
static void take_entry(edgecl_learner *learner, uint32_t address, ecl_entry_head head, finding *found) {
    const uint8_t *payload = ECL_PAYLOAD, *counters = payload;
    if (head.key == ECL_SNAPSHOT_KEY) {
        const uint32_t fixed = COUNTER_BYTES + ECL_BITMAP_BYTES;
        if (!ecl_names_are_sound(payload + fixed, head.length - fixed)) return;
        if (!supersedes(learner, head.serial, address, found->snapshot_serial, learner->snapshot_at)) return;
        found->snapshot_serial = head.serial;
        learner->snapshot_at = address, learner->snapshot_bytes = ECL_ENTRY_BYTES + (uint32_t)head.length;
        learner->name_bytes = head.length - fixed;
        memcpy(PART(char, names), payload + fixed, learner->name_bytes);
    } else {
        uint32_t *place = PART(uint32_t, places) + head.key;
        if (ecl_label_of(payload) >= MODEL.max_classes) return;
        if (supersedes(learner, head.serial, address, SERIALS[head.key], *place)) {
            *place = address, SERIALS[head.key] = head.serial;
            PART(uint16_t, labels)[head.key] = (uint16_t)ecl_label_of(payload);
            if (!MODEL.in_flash) memcpy(PART(uint8_t, records) + head.key * RECORD_BYTES, payload, RECORD_BYTES);
        }
        counters = head.length > RECORD_BYTES ? payload + RECORD_BYTES : NULL;
    }
    learner->serial = ECL_GREATER(head.serial, learner->serial);
    if (counters && head.serial > found->counted_serial)
        found->counted_serial = head.serial, memcpy(&found->counters, counters, COUNTER_BYTES);
}

/* After a damaged entry it tries each following byte, so the later ones are not lost with it. */
static void read_segment(edgecl_learner *learner, uint32_t segment, finding *found) {
    const uint32_t end = (segment + 1) * learner->segment_bytes;
    uint32_t at = end - learner->segment_bytes + ECL_ENTRY_BYTES + (uint32_t)sizeof(ecl_segment_head);
    for (ecl_entry_head head; end - at > ECL_ENTRY_BYTES && ecl_read_flash(learner, at, &head, sizeof head);) {
        const uint32_t bytes = ECL_ENTRY_BYTES + (uint32_t)head.length;
        if (head.serial == UINT32_MAX && head.key == UINT16_MAX && head.length == UINT16_MAX) {
            at += EDGECL_PAGE_BYTES - at % EDGECL_PAGE_BYTES; /* padding, or erased flash */
        } else if (is_plausible(head) && bytes <= end - at && ecl_read_entry(learner, at, head.length)) {
            take_entry(learner, at, head, found);
            at += bytes;
        } else {
            at++;
        }
    }
}

/* Drops what the snapshot has dropped, and sorts the rest by serial (Shell's sort). */
static void put_in_order(edgecl_learner *learner, const finding *found) {
    uint16_t *order = PART(uint16_t, order);
    uint32_t *places = PART(uint32_t, places), count = 0;
    if (learner->snapshot_at && !ecl_read_entry(learner, learner->snapshot_at, learner->snapshot_bytes - ECL_ENTRY_BYTES))
        learner->fault = EDGECL_FLASH_FAILED;
    for (uint32_t slot = 0; slot < MODEL.slots; slot++) {
        if (SERIALS[slot] < found->snapshot_serial && !(ECL_PAYLOAD[COUNTER_BYTES + slot / 8] >> slot % 8 & 1))
            places[slot] = ECL_NOWHERE;
        if (places[slot]) order[count++] = (uint16_t)slot;
    }
    for (uint32_t gap = count; gap > 1;) {
        gap = gap / 3 | 1;
        for (uint32_t next = gap, at; next < count; next++) {
            const uint16_t slot = order[next];
            for (at = next; at >= gap && SERIALS[order[at - gap]] > SERIALS[slot]; at -= gap) order[at] = order[at - gap];
            order[at] = slot;
        }
    }
    learner->now.examples = count;
    ecl_count_classes(learner);
}

/* Gives whether the log is as the newest entry says. */
static bool take_counters(edgecl_learner *learner, const finding *found) {
    ecl_head_counters *now = &learner->now;
    const ecl_stored_counters *stored = &found->counters;
    const bool whole = found->counted_serial == learner->serial && stored->examples == now->examples;
    const uint64_t earned = now->balance + stored->images * MODEL.earned_macs;
    now->images = ECL_GREATER(now->images + stored->images, now->examples);
    now->spent += stored->spent;
    now->balance = MODEL.earned_macs ? ECL_LESSER(earned - ECL_LESSER(stored->spent, earned), ECL_LARGEST_COUNT) : 0;
    now->undoable = whole ? ECL_LESSER(stored->undoable, now->examples) : 0;
    now->unsolved = 0;
    now->peak_examples = ECL_GREATER(now->examples, now->peak_examples);
    return whole;
}

static bool is_restored(edgecl_status status) { return status == EDGECL_OK || status == EDGECL_RESTORED_OLDER; }

/* Reads the log as it was before the segment whose sequence number is `ignored`. */
static finding read_before(edgecl_learner *learner, uint32_t ignored) {
    for (;;) {
        finding found = {.status = EDGECL_NO_CHECKPOINT};
        ecl_take_exported_log(learner);
        const uint32_t exported = learner->serial;
        find_segments(learner, ignored, &found);
        if (!found.newest_sequence) return found;
        for (uint32_t slot = 0; slot < MODEL.slots; slot++) SERIALS[slot] = slot < exported ? slot + 1 : 0;
        for (uint32_t segment = 0; segment < learner->segments; segment++)
            if (SEQUENCES[segment] && SEQUENCES[segment] >= learner->first_sequence)
                read_segment(learner, segment, &found);
        if (learner->serial > exported || learner->fault) {
            put_in_order(learner, &found);
            found.status = take_counters(learner, &found) ? EDGECL_OK : EDGECL_RESTORED_OLDER;
            return found;
        }
        ignored = found.newest_sequence; /* a learner that never committed has superseded nothing */
    }
}

static edgecl_status read_log(edgecl_learner *learner) {
    finding found = read_before(learner, UINT32_MAX);
    uint32_t next_free, emptiest;
    if (is_restored(found.status) && !ecl_free_segments(learner, &next_free, &emptiest)) {
        /* Cuts have stopped the copying each time. Going back to the originals frees the newest segment. */
        const uint32_t serial = learner->serial;
        found = read_before(learner, found.newest_sequence);
        if (learner->serial != serial) found = read_before(learner, UINT32_MAX);
    }
    return learner->fault ? learner->fault : found.status;
}

edgecl_status ecl_restore_log(edgecl_learner *learner) {
    learner->fault = EDGECL_OK;
    const edgecl_status status = read_log(learner);
    learner->has_head = false;
    learner->storage = is_restored(status) ? ECL_STORED : learner->fault ? ECL_UNREAD : ECL_UNRESTORED;
    if (!is_restored(status)) ecl_take_exported(learner);
    return status;
}

bool ecl_open_log(edgecl_learner *learner) {
    if (learner->storage == ECL_UNREAD) ecl_restore_log(learner);
    if (!learner->segments || learner->storage != ECL_UNRESTORED) return !learner->fault;
    /* A new learner starts in a free segment, so the one that it supersedes is whole until its first commit. */
    const ecl_head_counters now = learner->now;
    uint32_t next_free, emptiest;
    read_log(learner);
    if (ecl_free_segments(learner, &next_free, &emptiest))
        learner->cursor = (next_free + learner->segments - 1) % learner->segments;
    ecl_take_exported_log(learner);
    learner->now = now;
    learner->first_sequence = learner->sequence + 1;
    return !learner->fault;
}

edgecl_status ecl_recover(edgecl_learner *learner) {
    learner->fault = EDGECL_OK;
    if (learner->storage == ECL_UNRESTORED) ecl_take_exported(learner);
    else ecl_restore_log(learner);
    return EDGECL_FLASH_FAILED;
}
