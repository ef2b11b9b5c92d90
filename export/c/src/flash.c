/* Finding the newest whole checkpoint in the flash region, and restoring it. docs/formats.md specifies the bytes.
 *
 * A head lies at the start of a sector and is programmed last, and nothing that the newest whole checkpoint needs is
 * erased. So a power cut leaves either that one or the new one.
 */
#include "learner.h"

#define PAGE EDGECL_PAGE_BYTES
#define LOG_VERSION 2u
#define MOST_TRIED 8 /* checkpoints share examples, so if this many are damaged the older ones are too */
#define SPARE_SECTORS 2u

/* The head of format 2. It starts as one of format 1 whose body cannot be whole. So firmware that reads only format 1
 * reports after a rollback that its own checkpoint is not the newest. The page ends in a CRC of all the rest. */
typedef struct {
    ecl_head first;
    uint32_t version, fixed_length;
    ecl_place place;
} log_head;

const uint8_t *ecl_log_head_page(edgecl_learner *learner, const ecl_place *place) {
    uint8_t *page = ecl_head_page(learner, learner->sequence, ECL_NOWHERE, 0);
    log_head head = {.version = LOG_VERSION, .fixed_length = ecl_model.buffer.fixed_length, .place = *place};
    memcpy(&head.first, page, sizeof head.first);
    memcpy(page, &head, sizeof head);
    const uint32_t crc = ecl_crc(0, page, PAGE - sizeof crc);
    memcpy(page + PAGE - sizeof crc, &crc, sizeof crc);
    return page;
}

/* Reads the head at the start of a sector. It returns EDGECL_OK if that is whole, and of this model. */
static edgecl_status read_head(edgecl_learner *learner, uint32_t address, log_head *head) {
    uint8_t *page = ECL_PART(uint8_t, learner, page);
    const ecl_head *first = &head->first;
    if (!ecl_read_flash(learner, address, &head->first, sizeof *first)) return EDGECL_DAMAGED;
    if (first->magic != ECL_MAGIC) return EDGECL_NO_CHECKPOINT;
    if (first->head_crc != ecl_crc(0, first, offsetof(ecl_head, head_crc))) return EDGECL_DAMAGED;
    head->version = first->version;
    if (first->body_bytes == ECL_NOWHERE) {
        uint32_t crc;
        if (!ecl_read_flash(learner, address, page, PAGE)) return EDGECL_DAMAGED;
        memcpy(&crc, page + PAGE - sizeof crc, sizeof crc);
        memcpy(head, page, sizeof *head);
        if (crc != ecl_crc(0, page, PAGE - sizeof crc)) return EDGECL_DAMAGED;
    }
    const bool readable = head->version == (first->body_bytes == ECL_NOWHERE ? LOG_VERSION : ECL_VERSION);
    const bool ours = readable && first->fingerprint == ecl_model.fingerprint && first->outputs == ecl_model.outputs;
    return ours ? EDGECL_OK : EDGECL_OTHER_MODEL;
}

bool ecl_kept_head_is_whole(edgecl_learner *learner) {
    log_head head;
    return learner->kept.head != ECL_NOWHERE && !read_head(learner, learner->kept.head, &head);
}

/* What one checkpoint of everything takes, with a full journal. Two of them are the least region. */
static uint64_t area_bytes(const edgecl_learner *learner) {
    return (uint64_t)ecl_whole_sectors(learner, ecl_model.checkpoint_bytes)
        + ecl_whole_sectors(learner, ecl_model.journal_bytes);
}

uint32_t ecl_spare(const edgecl_learner *learner) {
    const uint64_t worn = ecl_worn_bytes(learner), taken = 2 * area_bytes(learner) + worn;
    const bool can_note_more = worn < (uint64_t)ECL_MOST_WORN * learner->flash.sector_bytes;
    return can_note_more && taken < learner->kept.ring_bytes ? (uint32_t)(learner->kept.ring_bytes - taken) : 0;
}

uint32_t ecl_margin(const edgecl_learner *learner) {
    return (uint32_t)ECL_LESSER(ecl_spare(learner), (uint64_t)SPARE_SECTORS * learner->flash.sector_bytes);
}

/* The sector after a checkpoint of any export. */
static uint32_t end_of(const edgecl_learner *learner, uint32_t address, const log_head *head) {
    const bool in_log = head->first.body_bytes == ECL_NOWHERE;
    const uint32_t end =
        ecl_whole_sectors(learner, in_log ? head->place.end : (uint64_t)address + PAGE + head->first.body_bytes);
    return end < learner->region_bytes ? end : 0;
}

/* Works out where a checkpoint's parts lie. It returns false if they do not lie in this region. */
static bool locate(edgecl_learner *learner, uint32_t address, const log_head *head, ecl_place *place) {
    const uint32_t sector = learner->flash.sector_bytes, region = learner->region_bytes;
    if (head->version == ECL_VERSION) {
        if (!ecl_locate_format_1(learner, region, address, &head->first, place)) return false;
        /* Writing goes on in the other of the two areas, where firmware of format 1 will see the new head. The first
         * is not at 0 if the region has grown at its start. */
        const uint32_t area = (uint32_t)area_bytes(learner);
        place->end = address < area ? address + area : 0;
        place->span = address < area ? area : region - address;
        return true;
    }
    *place = head->place;
    const bool aligned = !(place->ring_bytes % sector || place->end % sector || place->span % sector);
    const bool inside = place->ring_bytes <= region || (place->span <= place->end && place->end < region);
    return place->head == address && place->sector_bytes == sector && aligned && inside
        && place->end < place->ring_bytes && place->span && place->span <= place->ring_bytes;
}

typedef struct {
    edgecl_status status;
    bool lacks_examples;
    uint32_t sequence, end; /* of the newest head of any export */
    ecl_place place;        /* its `head` is ECL_NOWHERE if there is nothing to restore */
} finding;

typedef struct {
    log_head head;
    uint32_t address, newest_other; /* the second is the highest sequence of another export */
} candidate;

/* Finds this model's newest head whose sequence is under `below`. */
static candidate scan(edgecl_learner *learner, uint64_t below, finding *found) {
    candidate best = {.address = ECL_NOWHERE};
    for (uint32_t address = 0; address < learner->region_bytes; address += learner->flash.sector_bytes) {
        log_head head;
        const edgecl_status status = read_head(learner, address, &head);
        if (status == EDGECL_DAMAGED && found->status == EDGECL_NO_CHECKPOINT) found->status = status;
        if (status && status != EDGECL_OTHER_MODEL) continue;
        /* Another export's checkpoints count too: writing starts after them, so that their newest goes last. */
        const uint32_t sequence = head.first.sequence;
        if (sequence >= found->sequence) found->sequence = sequence, found->end = end_of(learner, address, &head);
        if (status) best.newest_other = ECL_GREATER(sequence, best.newest_other), found->status = status;
        else if (sequence < below && sequence >= best.head.first.sequence) best.head = head, best.address = address;
    }
    return best;
}

/* Whether another export took over straight after this checkpoint. If not, it may have erased a newer one: its region
 * may be smaller, and format 1 does not erase the oldest first. */
static bool was_the_last(edgecl_learner *learner, uint32_t sequence) {
    for (uint32_t address = 0; address < learner->region_bytes; address += learner->flash.sector_bytes) {
        log_head head;
        if (read_head(learner, address, &head) != EDGECL_OTHER_MODEL) continue;
        const bool in_log = head.first.body_bytes == ECL_NOWHERE;
        if ((in_log ? head.place.first_sequence : head.first.sequence) == sequence + 1) return true;
    }
    return false;
}

/* Finds the newest whole checkpoint. If there is none, one whose model is whole will do. */
static finding find_newest(edgecl_learner *learner) {
    finding found = {.status = EDGECL_NO_CHECKPOINT, .place.head = ECL_NOWHERE};
    edgecl_status status = EDGECL_NO_CHECKPOINT;
    uint64_t below = UINT64_MAX;
    for (int tried = 0; tried < MOST_TRIED && !learner->fault; tried++) {
        const candidate best = scan(learner, below, &found);
        if (!tried) status = found.status;
        if (best.address == ECL_NOWHERE) break;
        const uint32_t sequence = best.head.first.sequence;
        const bool overwritten = best.newest_other > sequence;
        if (!tried) status = overwritten ? EDGECL_OTHER_MODEL : EDGECL_DAMAGED;
        ecl_place place;
        const ecl_condition condition =
            locate(learner, best.address, &best.head, &place) ? ecl_check(learner, &place) : ECL_BROKEN;
        if (condition == ECL_WHOLE) {
            status = tried || (overwritten && !was_the_last(learner, sequence)) ? EDGECL_RESTORED_OLDER : EDGECL_OK;
            found.place = place, found.lacks_examples = false;
            if (overwritten || best.head.version == ECL_VERSION) found.place.first_sequence = found.sequence + 1;
            break;
        }
        if (condition == ECL_MODEL_WHOLE && !overwritten && !found.lacks_examples)
            status = EDGECL_RESTORED_OLDER, found.place = place, found.lacks_examples = true;
        below = sequence;
    }
    found.status = learner->fault ? EDGECL_FLASH_FAILED : status;
    return found;
}

edgecl_status ecl_mount(edgecl_learner *learner, const edgecl_flash *flash) {
    if (!flash->read || !flash->program || !flash->erase) return EDGECL_BAD_ARGUMENT;
    if (!flash->sector_bytes || flash->sector_bytes % PAGE) return EDGECL_BAD_FLASH;
    learner->flash = *flash;
    if (flash->bytes / area_bytes(learner) < 2) return EDGECL_BAD_FLASH;
    learner->region_bytes = flash->bytes - flash->bytes % flash->sector_bytes;
    finding found = find_newest(learner);
    if (found.place.head == ECL_NOWHERE) {
        found.place = ecl_no_place(learner, learner->region_bytes);
        found.place.end = found.end, found.place.span = flash->sector_bytes;
        found.place.first_sequence = found.sequence + 1;
    }
    ecl_keep(learner, &found.place);
    learner->sequence = found.sequence, learner->superseded = found.status != EDGECL_OK;
    return learner->fault;
}

edgecl_status ecl_restore(edgecl_learner *learner) {
    ecl_checkpoint_abandon(learner);
    const finding found = find_newest(learner);
    if (found.status == EDGECL_FLASH_FAILED) return found.status;
    learner->superseded = found.status != EDGECL_OK;
    if (found.place.head == ECL_NOWHERE) return found.status;
    ecl_keep(learner, &found.place);
    learner->sequence = found.sequence;
    if (ecl_load(learner, &found.place, found.lacks_examples)) return found.status;
    ecl_load_exported(learner);
    return EDGECL_FLASH_FAILED;
}
