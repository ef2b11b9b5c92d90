/* Checkpoints that survive a power cut, and the journal of a buffer that lives in flash.
 *
 * The region is cut into areas, which take turns. A checkpoint's head is its first page and is programmed last,
 * and the area of the newest whole one is never written. So a cut leaves either that one or the new one.
 *
 * The journal is the rest of that area. It takes new records until it is full, when a checkpoint gathers those
 * still in use into the next area. No checkpoint names a record in a journal, so a restart begins it afresh.
 */
#include "learner.h"

#define PAGE EDGECL_PAGE_BYTES

static uint64_t whole_sectors(const edgecl_flash *flash, uint64_t bytes) {
    return (bytes + flash->sector_bytes - 1) / flash->sector_bytes * flash->sector_bytes;
}

static bool erase_if_first(edgecl_learner *learner, uint32_t address) {
    return address % learner->flash.sector_bytes || !learner->flash.erase(learner->flash.context, address);
}

/* Programs a page and reads it back, since a worn one may wrongly report success. */
static bool program(edgecl_learner *learner, uint32_t address, const uint8_t *page) {
    uint8_t piece[64];
    bool same = !learner->flash.program(learner->flash.context, address, page);
    for (uint32_t at = 0; same && at < PAGE; at += sizeof piece) {
        same = !learner->flash.read(learner->flash.context, address + at, piece, sizeof piece);
        for (uint32_t i = 0; i < sizeof piece; i++) same = same && piece[i] == page[at + i];
    }
    return same;
}

static ecl_place place_of(const edgecl_learner *learner, uint32_t area) {
    return (ecl_place){false, area * learner->area_bytes};
}

/* Reads an area's head. It returns EDGECL_OK if that is whole, and of this model. */
static edgecl_status read_head(edgecl_learner *learner, uint32_t area, ecl_head *head) {
    ecl_fetch(learner, false, place_of(learner, area).address, head, sizeof *head);
    if (head->magic != ECL_MAGIC) return EDGECL_NO_CHECKPOINT;
    if (head->head_crc != ecl_crc(0, head, offsetof(ecl_head, head_crc))) return EDGECL_DAMAGED;
    bool ours = head->version == ECL_VERSION && head->fingerprint == ecl_model.fingerprint;
    return ours && head->outputs == ecl_model.outputs ? EDGECL_OK : EDGECL_OTHER_MODEL;
}

typedef struct {
    edgecl_status status;
    uint32_t area, body_bytes, highest_sequence;
} finding;

/* Finds the newest whole checkpoint. Bodies are long, so they are checked from the newest head down. */
static finding find_newest(edgecl_learner *learner) {
    finding found = {EDGECL_NO_CHECKPOINT, learner->areas, 0, 0};
    for (uint64_t below = UINT64_MAX; !learner->fault;) {
        ecl_head head, best = {0};
        uint32_t best_area = learner->areas;
        for (uint32_t area = 0; area < learner->areas; area++) {
            edgecl_status status = read_head(learner, area, &head);
            found.status = ECL_GREATER(status, found.status);
            /* Another export's checkpoints count too, so that a copy of the flash shows which firmware came
             * last. */
            if (!status || status == EDGECL_OTHER_MODEL)
                found.highest_sequence = ECL_GREATER(head.sequence, found.highest_sequence);
            if (!status && head.sequence < below && head.sequence >= best.sequence) best = head, best_area = area;
        }
        if (best_area == learner->areas) break;
        if (ecl_body_is_whole(learner, place_of(learner, best_area), best.body_bytes, best.body_crc)) {
            found.status = below == UINT64_MAX ? EDGECL_OK : EDGECL_RESTORED_OLDER;
            found.area = best_area, found.body_bytes = best.body_bytes;
            break;
        }
        found.status = EDGECL_DAMAGED, below = best.sequence;
    }
    if (learner->fault) found.status = EDGECL_FLASH_FAILED;
    return found;
}

static void keep(edgecl_learner *learner, uint32_t area, uint32_t sequence) {
    learner->kept_area = area, learner->sequence = sequence;
    learner->next_area = area + 1 < learner->areas ? area + 1 : 0;
}

static void open_journal(edgecl_learner *learner, uint32_t area, uint32_t body_bytes) {
    uint32_t start = place_of(learner, area).address;
    learner->journal_page = learner->journal_at = start + (uint32_t)whole_sectors(&learner->flash, PAGE + body_bytes);
    learner->journal_end = start + learner->area_bytes;
}

edgecl_status ecl_mount(edgecl_learner *learner, const edgecl_flash *flash) {
    if (!flash->read || !flash->program || !flash->erase) return EDGECL_BAD_ARGUMENT;
    if (!flash->sector_bytes || flash->sector_bytes % PAGE) return EDGECL_BAD_FLASH;
    uint64_t area_bytes =
        whole_sectors(flash, ecl_model.checkpoint_bytes) + whole_sectors(flash, ecl_model.journal_bytes);
    if (flash->bytes / area_bytes < 2) return EDGECL_BAD_FLASH;
    learner->flash = *flash;
    learner->area_bytes = (uint32_t)area_bytes;
    learner->areas = flash->bytes / learner->area_bytes;
    finding found = find_newest(learner);
    keep(learner, found.area, found.highest_sequence);
    return learner->fault;
}

edgecl_status ecl_restore(edgecl_learner *learner) {
    finding found = find_newest(learner);
    if (found.status == EDGECL_FLASH_FAILED || found.area == learner->areas) return found.status;
    keep(learner, found.area, found.highest_sequence);
    open_journal(learner, found.area, found.body_bytes);
    if (ecl_load(learner, place_of(learner, found.area), found.body_bytes)) return found.status;
    ecl_load_exported(learner);
    return EDGECL_FLASH_FAILED;
}

/* Appends bytes to the RAM `page` for `*page_address`, which is programmed when one more byte needs the next. */
static bool append(
    edgecl_learner *learner, uint8_t *page, uint32_t *page_address, uint32_t *at, const uint8_t *bytes,
    uint32_t length) {
    while (length) {
        if (*at == *page_address + PAGE) {
            if (!erase_if_first(learner, *page_address) || !program(learner, *page_address, page)) return false;
            *page_address = *at;
        }
        uint32_t used = *at - *page_address, count = ECL_LESSER(length, PAGE - used);
        memcpy(page + used, bytes, count);
        *at += count, bytes += count, length -= count;
    }
    return true;
}

typedef struct {
    edgecl_learner *learner;
    uint32_t page_address, at, crc;
} writer;

static int write_piece(void *context, const void *bytes, uint32_t length) {
    writer *w = context;
    w->crc = ecl_crc(w->crc, bytes, length);
    return !append(w->learner, ECL_PART(uint8_t, w->learner, page), &w->page_address, &w->at, bytes, length);
}

/* Writes a checkpoint, and returns its body's length; or 0 if it cannot be read back. */
static uint32_t commit(edgecl_learner *learner, ecl_place place) {
    writer w = {learner, place.address + PAGE, place.address + PAGE, 0};
    uint8_t *page = ECL_PART(uint8_t, learner, page);
    if (!erase_if_first(learner, place.address) || !ecl_write_body(learner, write_piece, &w)) return 0;
    memset(page + (w.at - w.page_address), 0xFF, PAGE - (w.at - w.page_address));
    if (!erase_if_first(learner, w.page_address) || !program(learner, w.page_address, page)) return 0;
    uint32_t body_bytes = w.at - place.address - PAGE;
    if (!ecl_body_is_whole(learner, place, body_bytes, w.crc)) return 0;
    /* A head that fails may be whole all the same, so its number is not used again. */
    page = ecl_head_page(learner, ++learner->sequence, body_bytes, w.crc);
    return program(learner, place.address, page) ? body_bytes : 0;
}

edgecl_status ecl_checkpoint(edgecl_learner *learner) {
    uint32_t area = learner->next_area, body_bytes = commit(learner, place_of(learner, area));
    ecl_head head;
    if (!body_bytes || read_head(learner, area, &head)) {
        /* A worn area must not stop all later checkpoints. */
        do learner->next_area = (learner->next_area + 1) % learner->areas;
        while (learner->next_area == learner->kept_area);
        return EDGECL_FLASH_FAILED;
    }
    keep(learner, area, learner->sequence);
    open_journal(learner, area, body_bytes);
    if (ecl_model.buffer.in_flash) ecl_readdress(learner, place_of(learner, area));
    if (!learner->fault) return EDGECL_OK;
    /* The index is half moved. What was just committed is the same state. */
    learner->fault = EDGECL_OK;
    if (!ecl_load(learner, place_of(learner, area), body_bytes)) ecl_load_exported(learner);
    return EDGECL_FLASH_FAILED;
}

bool ecl_journal_append(edgecl_learner *learner, const uint8_t *bytes, uint32_t length) {
    uint8_t *page = ECL_PART(uint8_t, learner, journal_page);
    if (append(learner, page, &learner->journal_page, &learner->journal_at, bytes, length)) return true;
    /* The page stays in RAM, and the next image brings a checkpoint that takes its records elsewhere. */
    learner->journal_end = learner->journal_at;
    ecl_fail(learner, EDGECL_FLASH_FAILED);
    return false;
}

void ecl_read_records(edgecl_learner *learner, uint32_t address, uint8_t *into, uint32_t length) {
    uint32_t page = learner->exported ? UINT32_MAX : learner->journal_page;
    uint32_t stored = address < page ? ECL_LESSER(length, page - address) : 0;
    ecl_fetch(learner, learner->exported, address, into, stored);
    for (uint32_t i = stored; i < length; i++)
        into[i] = address + i < learner->journal_at ? ECL_PART(uint8_t, learner, journal_page)[address + i - page] : 0;
}
