/* Reads the log back from flash. head_flash.h has the bytes. Only entries whose checksums hold are trusted. */
#include "head_flash.h"

#define COUNTER_BYTES ((uint32_t)sizeof(ecl_stored_counters))
#define SEQUENCES PART(uint32_t, tallies) /* by segment; 0 for one that is not this learner's */
#define SERIALS PART(uint32_t, serials)

#define FROM_SCRATCH_MAGIC 0x4B4C4345u /* "ECLK" starts the checkpoints of a learner without a backbone */

typedef struct {
    edgecl_status status;
    uint32_t newest_sequence, snapshot_serial, counted_serial;
    uint32_t newest_foreign, newest_unsuited; /* of other exports' segments, and of this one's in larger firmware */
    ecl_stored_counters counters;
} finding;

typedef struct {
    ecl_entry_head entry;
    ecl_segment_head head;
} segment_start;

/* Whether a whole head of a segment lies at `address`. */
static bool read_start(edgecl_learner *learner, uint32_t address, segment_start *start) {
    const bool whole = ecl_read_entry(learner, address, sizeof start->head);
    memcpy(start, PART(uint8_t, entry), sizeof *start);
    return whole && start->entry.key == ECL_SEGMENT_KEY && start->head.magic == ECL_SEGMENT_MAGIC;
}

/* Other firmware's segments may be of another size, so a head is sought in every sector. */
#define FOR_EACH_SECTOR(address) \
    for (uint32_t address = 0; address < learner->segments * learner->segment_bytes; \
         address += learner->flash.sector_bytes)

/* Sets SEQUENCES, leaving out those from `ignored` on. */
static void find_segments(edgecl_learner *learner, uint32_t ignored, finding *found) {
    memset(SEQUENCES, 0, learner->segments * sizeof(uint32_t));
    FOR_EACH_SECTOR(address) {
        segment_start start;
        const bool whole = read_start(learner, address, &start);
        if (whole || start.entry.serial == FROM_SCRATCH_MAGIC) found->status = EDGECL_OTHER_MODEL;
        if (!whole) continue;
        const ecl_segment_head *head = &start.head;
        const uint32_t sequence = start.entry.serial, segment = address / learner->segment_bytes;
        const bool same_size = head->pages * EDGECL_PAGE_BYTES == learner->segment_bytes;
        if (sequence > learner->sequence) {
            learner->sequence = sequence, learner->cursor = segment;
            for (int each = 0; each < ECL_MOST_WORN; each++) learner->worn[each] = same_size ? head->worn[each] : 0;
        }
        if (head->origin != ecl_exported_head().origin || !same_size || address % learner->segment_bytes) {
            found->newest_foreign = ECL_GREATER(sequence, found->newest_foreign);
        } else if (head->version != ECL_SEGMENT_VERSION || head->slots > MODEL.slots
                   || head->max_classes > MODEL.max_classes) {
            found->newest_unsuited = ECL_GREATER(sequence, found->newest_unsuited);
        } else if (sequence < ignored && (SEQUENCES[segment] = sequence) > found->newest_sequence) {
            found->newest_sequence = sequence, learner->first_sequence = head->first_sequence;
        }
    }
}

static bool is_plausible(ecl_entry_head head) {
    const uint32_t longest = (uint32_t)sizeof(ecl_snapshot_head) + ECL_BITMAP_BYTES(MODEL.slots) + MODEL.name_bytes;
    if (head.key == ECL_SNAPSHOT_KEY) return head.length > sizeof(ecl_snapshot_head) && head.length <= longest;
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
        ecl_snapshot_head sizes;
        memcpy(&sizes, payload, sizeof sizes);
        const uint32_t fixed = (uint32_t)sizeof sizes + ECL_BITMAP_BYTES(sizes.slots);
        if (sizes.slots > MODEL.slots || fixed > head.length) return;
        if (!ecl_names_are_sound(payload + fixed, head.length - fixed, sizes.max_classes)) return;
        if (!supersedes(learner, head.serial, address, found->snapshot_serial, learner->snapshot_at)) return;
        found->snapshot_serial = head.serial;
        learner->snapshot_at = address, learner->snapshot_bytes = ECL_ENTRY_BYTES + (uint32_t)head.length;
        learner->name_bytes = head.length - fixed + (MODEL.max_classes - sizes.max_classes);
        memcpy(memset(PART(char, names), 0, learner->name_bytes), payload + fixed, head.length - fixed);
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

/* Reads a segment's first whole entry from `*at` on, if there is one, and sets `*at` to its address.
 * After a damaged entry it tries each following byte, so the later ones are not lost with it. */
static bool find_entry(edgecl_learner *learner, uint32_t segment, uint32_t *at, ecl_entry_head *head) {
    const uint32_t end = (segment + 1) * learner->segment_bytes;
    while (!learner->fault && end - *at > ECL_ENTRY_BYTES) {
        const bool is_torn = !ecl_read_flash(learner, *at, head, sizeof *head);
        const bool fits = ECL_ENTRY_BYTES + (uint32_t)head->length <= end - *at;
        if (is_torn || (head->serial == UINT32_MAX && head->key == UINT16_MAX && head->length == UINT16_MAX))
            *at += EDGECL_PAGE_BYTES - *at % EDGECL_PAGE_BYTES; /* or padding, or erased flash */
        else if (is_plausible(*head) && fits && ecl_read_entry(learner, *at, head->length)) return true;
        else ++*at;
    }
    return false;
}

#define FOR_EACH_ENTRY(at, head, segment) \
    for (uint32_t at = (segment) * learner->segment_bytes + ECL_SEGMENT_HEAD_BYTES; \
         find_entry(learner, segment, &at, &head); at += ECL_ENTRY_BYTES + (uint32_t)head.length)

/* Drops what the snapshot has dropped, and sorts the rest by serial (Shell's sort). */
static void put_in_order(edgecl_learner *learner, const finding *found) {
    uint16_t *order = PART(uint16_t, order);
    uint32_t *places = PART(uint32_t, places), count = 0;
    uint32_t check = learner->snapshot_at ? ecl_share_of(found->snapshot_serial) : 0u;
    ecl_snapshot_head snapshot = {.slots = 0};
    if (learner->snapshot_at) {
        if (ecl_read_entry(learner, learner->snapshot_at, learner->snapshot_bytes - ECL_ENTRY_BYTES))
            memcpy(&snapshot, ECL_PAYLOAD, sizeof snapshot);
        else learner->fault = EDGECL_FLASH_FAILED;
    }
    for (uint32_t slot = 0; slot < MODEL.slots; slot++) {
        const bool is_kept = slot < snapshot.slots && ECL_PAYLOAD[sizeof snapshot + slot / 8] >> slot % 8 & 1;
        if (SERIALS[slot] < found->snapshot_serial && !is_kept) places[slot] = ECL_NOWHERE;
        if (places[slot]) order[count++] = (uint16_t)slot, check += ecl_share_of(SERIALS[slot]);
    }
    learner->check = (uint16_t)check;
    for (uint32_t gap = count; gap > 1;) {
        gap = gap / 3 | 1;
        for (uint32_t next = gap, at; next < count; next++) {
            const uint16_t slot = order[next];
            for (at = next; at >= gap && SERIALS[order[at - gap]] > SERIALS[slot]; at -= gap)
                order[at] = order[at - gap];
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
    const bool whole = found->counted_serial == learner->serial && stored->check == learner->check;
    const uint64_t earned = now->balance + stored->images * MODEL.earned_macs;
    now->images = ECL_GREATER(now->images + stored->images, now->examples);
    now->spent += stored->spent;
    now->balance = MODEL.earned_macs ? ECL_LESSER(earned - ECL_LESSER(stored->spent, earned), ECL_LARGEST_COUNT) : 0;
    now->undoable = ECL_LESSER(stored->undoable, now->examples);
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
        if (found.newest_unsuited && (!found.newest_sequence || found.newest_unsuited >= learner->first_sequence))
            return (finding){.status = EDGECL_OTHER_MODEL};
        if (!found.newest_sequence) {
            if (!found.newest_foreign && ignored != UINT32_MAX) found.status = EDGECL_NO_CHECKPOINT;
            return found;
        }
        for (uint32_t slot = 0; slot < MODEL.slots; slot++) SERIALS[slot] = slot < exported ? slot + 1 : 0;
        for (uint32_t segment = 0; segment < learner->segments; segment++) {
            ecl_entry_head head;
            if (!SEQUENCES[segment] || SEQUENCES[segment] < learner->first_sequence) continue;
            FOR_EACH_ENTRY(at, head, segment) take_entry(learner, at, head, &found);
        }
        if (learner->serial > exported || learner->fault) {
            put_in_order(learner, &found);
            found.status = take_counters(learner, &found) ? EDGECL_OK : EDGECL_RESTORED_OLDER;
            return found;
        }
        ignored = found.newest_sequence; /* a learner that never committed has superseded nothing */
    }
}

/* Whether later changes than those found may have been made. Other firmware numbers its segments on from the
 * newest, so a gap before its own shows that it has erased that. And a segment's head may have decayed. */
static bool may_have_lost_newer(edgecl_learner *learner, const finding *found) {
    bool has_gap = found->newest_sequence && found->newest_foreign > found->newest_sequence;
    FOR_EACH_SECTOR(address) {
        segment_start start;
        if (read_start(learner, address, &start)) {
            has_gap = has_gap && start.entry.serial != found->newest_sequence + 1;
        } else if (address % learner->segment_bytes == 0) {
            const bool is_alike =
                start.head.magic == ECL_SEGMENT_MAGIC || start.head.origin == ecl_exported_head().origin;
            if (!is_alike && ecl_read_flash(learner, address, &start, sizeof start)) continue;
            FOR_EACH_ENTRY(at, start.entry, address / learner->segment_bytes)
                if (start.entry.serial > learner->serial) return true;
        }
    }
    return has_gap;
}

static bool has_free_segment(edgecl_learner *learner) {
    uint32_t next_free, emptiest;
    return ecl_free_segments(learner, &next_free, &emptiest) > 0;
}

/* Cuts or worn pages have stopped the copying each time. Going back to the originals frees the newest segments. */
static void go_back_to_originals(edgecl_learner *learner, uint32_t newest_sequence) {
    const uint32_t serial = learner->serial, check = learner->check;
    for (int steps = 0; steps <= ECL_MOST_WORN; steps++) {
        const finding earlier = read_before(learner, newest_sequence);
        if (!is_restored(earlier.status) || learner->serial != serial || learner->check != check) break;
        if (has_free_segment(learner)) return;
        newest_sequence = earlier.newest_sequence;
    }
    read_before(learner, UINT32_MAX);
    memset(learner->worn, 0, sizeof learner->worn); /* the fault may have been a passing one */
}

/* Where entries are damaged, the photos that they replaced come back, and may take every free segment.
 * Nothing more could be written then, so the segment with the fewest photos is given up. */
static void free_a_segment(edgecl_learner *learner) {
    uint32_t *live = PART(uint32_t, tallies), emptiest = 0, kept = 0;
    uint16_t *order = PART(uint16_t, order);
    if (has_free_segment(learner)) return;
    if (learner->snapshot_at) live[learner->snapshot_at / learner->segment_bytes] = UINT32_MAX;
    for (uint32_t segment = 0; segment < learner->segments; segment++)
        if (live[segment] < live[emptiest]) emptiest = segment;
    for (uint32_t position = 0; position < learner->now.examples; position++) {
        const uint32_t place = PART(uint32_t, places)[order[position]];
        if (place > ECL_IN_RAM && place / learner->segment_bytes == emptiest) ecl_vacate(learner, order[position]);
        else order[kept++] = order[position];
    }
    learner->now.examples = kept;
    ecl_count_classes(learner);
}

static edgecl_status read_log(edgecl_learner *learner) {
    finding found = read_before(learner, UINT32_MAX);
    if (found.status != EDGECL_OTHER_MODEL && may_have_lost_newer(learner, &found))
        found.status = is_restored(found.status) ? EDGECL_RESTORED_OLDER : EDGECL_DAMAGED;
    if (is_restored(found.status) && !has_free_segment(learner)) go_back_to_originals(learner, found.newest_sequence);
    if (found.status == EDGECL_RESTORED_OLDER) learner->now.undoable = 0, free_a_segment(learner);
    return learner->fault ? learner->fault : found.status;
}

/* After a failure, some places may be those of copies that never reached the flash. The head stays as it is. */
bool ecl_find_places_again(edgecl_learner *learner) {
    if (learner->storage != ECL_STORED) return true; /* it has copied nothing */
    const ecl_head_counters now = learner->now;
    const uint32_t serial = learner->serial, check = learner->check;
    if (!is_restored(read_log(learner)) || learner->serial != serial || learner->check != check) return false;
    learner->now = now;
    return true;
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
