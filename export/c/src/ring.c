/* The flash region as a ring of pages: reading from it, appending to it, and stepping past worn pages.
 *
 * Writing starts at the sector after the kept checkpoint, and never enters the sectors that this one needs. The first
 * page is left for the next head. Sectors are erased in order, so the oldest checkpoints always go first.
 */
#include "learner.h"

#define PAGE EDGECL_PAGE_BYTES
#define REST_OF_SECTOR 1u /* added to a worn page's address */
#define MOST_FAILURES 4   /* in a row. More are taken for a chip that does not answer, and not for wear. */

uint32_t ecl_whole_sectors(const edgecl_learner *learner, uint64_t bytes) {
    const uint32_t sector = learner->flash.sector_bytes;
    return (uint32_t)ECL_LESSER((bytes + sector - 1) / sector, UINT32_MAX / sector) * sector;
}

static uint32_t plus(const ecl_place *place, uint32_t address, uint32_t bytes) {
    return bytes < place->ring_bytes - address ? address + bytes : bytes - (place->ring_bytes - address);
}

uint32_t ecl_distance(const ecl_place *place, uint32_t from, uint32_t to) {
    return to >= from ? to - from : place->ring_bytes - (from - to);
}

static uint32_t ahead(const edgecl_learner *learner, uint32_t address) {
    return ecl_distance(&learner->kept, learner->kept.end, address);
}

static uint32_t free_bytes(const edgecl_learner *learner) { return learner->kept.ring_bytes - learner->kept.span; }

static uint32_t first_page(uint32_t worn) { return worn - worn % PAGE; }

static uint32_t worn_length(const ecl_place *place, uint32_t worn) {
    return worn & REST_OF_SECTOR ? place->sector_bytes - first_page(worn) % place->sector_bytes : PAGE;
}

/* Where a byte really lies. What was meant for a worn page is in the next good one. */
static uint32_t settled(const ecl_place *place, uint32_t address) {
    for (int round = 0, moved = 1; moved && round < ECL_MOST_WORN; round++) {
        moved = 0;
        for (int each = 0; each < ECL_MOST_WORN; each++) {
            const uint32_t worn = place->worn[each];
            if (worn == ECL_NOWHERE || address - first_page(worn) >= worn_length(place, worn)) continue;
            address = plus(place, first_page(worn), worn_length(place, worn)) + address % PAGE, moved = 1;
        }
    }
    return address;
}

uint32_t ecl_advance(const ecl_place *place, uint32_t address, uint32_t bytes) {
    if (!place->ring_bytes) return address + bytes;
    for (uint32_t count; bytes; bytes -= count) {
        count = ECL_LESSER(bytes, PAGE - address % PAGE);
        address = plus(place, settled(place, address), count);
    }
    return address;
}

/* Tells a page that cannot be read, as after a cut with error correction (ECC), from a chip that does not answer. If
 * the second were taken for the first, an older checkpoint would be restored in silence. */
bool ecl_read_flash(edgecl_learner *learner, uint32_t address, void *into, uint32_t length) {
    const edgecl_flash *flash = &learner->flash;
    if (address <= flash->bytes && length <= flash->bytes - address && learner->fault != EDGECL_FLASH_FAILED) {
        if (!flash->read(flash->context, address, into, length)) return true;
        uint32_t sectors = flash->bytes / flash->sector_bytes;
        while (sectors && flash->read(flash->context, (sectors - 1) * flash->sector_bytes, into, 1)) sectors--;
        if (!sectors) ecl_fail(learner, EDGECL_FLASH_FAILED);
        else if (!flash->read(flash->context, address, into, length)) return true;
    }
    memset(into, 0, length);
    return false;
}

bool ecl_fetch(edgecl_learner *learner, const ecl_place *place, uint32_t address, void *into, uint32_t length) {
    if (!place->ring_bytes) return memcpy(into, ecl_model.exported + address, length), true;
    const uint32_t pending = place == &learner->kept ? settled(place, learner->log.page) : ECL_NOWHERE;
    uint8_t *bytes = memset(into, 0, length);
    for (uint32_t count; length; length -= count, bytes += count, address = plus(place, address, count)) {
        if (address >= place->ring_bytes) return false;
        address = settled(place, address);
        count = ECL_LESSER(length, PAGE - address % PAGE);
        if (address - address % PAGE == pending && ahead(learner, pending) < free_bytes(learner))
            return memcpy(bytes, ECL_PART(uint8_t, learner, journal_page) + address % PAGE, count), true;
        if (!ecl_read_flash(learner, address, bytes, count)) return false;
    }
    return true;
}

uint32_t ecl_worn_bytes(const edgecl_learner *learner) {
    uint32_t places = 0;
    for (int each = 0; each < ECL_MOST_WORN; each++) places += learner->kept.worn[each] != ECL_NOWHERE;
    return ecl_whole_sectors(learner, (uint64_t)places * learner->flash.sector_bytes);
}

uint32_t ecl_room(const edgecl_learner *learner) {
    int64_t room = (int64_t)free_bytes(learner) - ecl_margin(learner);
    for (const uint32_t *worn = learner->kept.worn; worn < learner->kept.worn + ECL_MOST_WORN; worn++)
        if (*worn != ECL_NOWHERE && ahead(learner, *worn) < free_bytes(learner)) room -= learner->flash.sector_bytes;
    return (uint32_t)ECL_GREATER(room, 0);
}

/* Whether nothing that is needed lies around a worn page. If so it may be forgotten, and found again later. */
static bool is_unused(const edgecl_learner *learner, uint32_t worn) {
    if (worn == ECL_NOWHERE) return true;
    return ahead(learner, worn) >= learner->log.erased && ahead(learner, worn) < free_bytes(learner);
}

/* Leaves a page out from now on. A second failure in a sector, or a failed erase, takes all the rest of it. */
static void note_worn(edgecl_learner *learner, uint32_t worn) {
    uint32_t *list = learner->kept.worn, *room = NULL;
    learner->log.failures++;
    for (uint32_t *each = list; each < list + ECL_MOST_WORN; each++) {
        const bool follows = *each == worn - PAGE && worn % learner->flash.sector_bytes;
        if (follows || (*each != ECL_NOWHERE && first_page(*each) == first_page(worn))) {
            *each |= REST_OF_SECTOR;
            return;
        }
        if (*each == ECL_NOWHERE || (!room && is_unused(learner, *each))) room = each;
    }
    if (room) *room = worn;
    else learner->log.stopped = true;
}

static bool can_write(edgecl_learner *learner, uint32_t bytes) {
    const ecl_pending *log = &learner->log;
    if (log->stopped || log->failures >= MOST_FAILURES || bytes > free_bytes(learner))
        ecl_fail(learner, EDGECL_FLASH_FAILED);
    return learner->fault != EDGECL_FLASH_FAILED;
}

ecl_progress ecl_erase_to(edgecl_learner *learner, uint32_t bytes) {
    if (!can_write(learner, bytes)) return ECL_FAILED;
    if (learner->log.erased >= bytes) return ECL_DONE;
    const uint32_t sector = plus(&learner->kept, learner->kept.end, learner->log.erased);
    learner->log.erased += learner->flash.sector_bytes;
    if (learner->flash.erase(learner->flash.context, sector)) note_worn(learner, sector | REST_OF_SECTOR);
    return ECL_AGAIN;
}

/* Programs a page and reads it back, since a worn one may wrongly report success. */
static ecl_progress program(edgecl_learner *learner, uint32_t address, const uint8_t *page) {
    uint8_t piece[64];
    bool same = !learner->flash.program(learner->flash.context, address, page);
    for (uint32_t at = 0; same && at < PAGE; at += sizeof piece)
        same = ecl_read_flash(learner, address + at, piece, sizeof piece) && ecl_same(piece, page + at, sizeof piece);
    if (!same) return note_worn(learner, address), ECL_AGAIN;
    learner->log.failures = 0;
    return ECL_DONE;
}

ecl_progress ecl_write_page(edgecl_learner *learner, bool of_journal) {
    ecl_pending *log = &learner->log;
    uint8_t *page = ECL_PART(uint8_t, learner, journal_page);
    if (!log->filled) return ECL_DONE;
    const uint32_t address = settled(&learner->kept, log->page), reach = ahead(learner, address) + PAGE;
    ecl_progress progress = ecl_erase_to(learner, reach > ahead(learner, log->page) ? reach : UINT32_MAX);
    memset(page + log->filled, 0xFF, PAGE - log->filled);
    if (progress == ECL_DONE) progress = program(learner, address, page);
    if (progress != ECL_DONE) return progress;
    log->page = plus(&learner->kept, address, PAGE), log->filled = 0;
    if (of_journal) log->journal_sectors = ecl_whole_sectors(learner, reach);
    return ECL_DONE;
}

uint32_t ecl_written(const edgecl_learner *learner) { return ahead(learner, learner->log.page) + learner->log.filled; }

uint32_t ecl_next_address(const edgecl_learner *learner) {
    return ecl_advance(&learner->kept, learner->log.page, learner->log.filled);
}

uint32_t ecl_put(edgecl_learner *learner, const void *bytes, uint32_t length) {
    length = ECL_LESSER(length, PAGE - learner->log.filled);
    memcpy(ECL_PART(uint8_t, learner, journal_page) + learner->log.filled, bytes, length);
    learner->log.filled += length;
    return length;
}

/* A head goes into the page that was left for it. If that is worn, it takes the first page of one more sector. */
ecl_progress ecl_write_head(edgecl_learner *learner, ecl_place *draft, uint32_t behind) {
    const ecl_place *kept = &learner->kept;
    uint32_t address = kept->end, bytes = ecl_whole_sectors(learner, ecl_written(learner));
    for (; settled(kept, address) != address && bytes <= free_bytes(learner); bytes += kept->sector_bytes)
        address = plus(kept, kept->end, bytes);
    const ecl_progress progress = ecl_erase_to(learner, bytes);
    if (progress != ECL_DONE) return progress;
    draft->head = address, draft->end = plus(kept, kept->end, bytes);
    draft->span = ecl_whole_sectors(learner, behind) + bytes;
    memcpy(draft->worn, kept->worn, sizeof draft->worn);
    return program(learner, address, ecl_log_head_page(learner, draft));
}

void ecl_rewind(edgecl_learner *learner, bool keep_page) {
    ecl_pending *log = &learner->log;
    log->erased = log->journal_sectors, log->failures = 0;
    log->stopped = log->stopped && log->erased; /* a page that is not noted must be erased before its next try */
    if (!keep_page) {
        log->page = plus(&learner->kept, learner->kept.end, ECL_GREATER(log->erased, PAGE));
        log->filled = 0;
    }
    for (int each = 0; each < ECL_MOST_WORN; each++)
        if (is_unused(learner, learner->kept.worn[each])) learner->kept.worn[each] = ECL_NOWHERE;
}

void ecl_keep(edgecl_learner *learner, const ecl_place *place) {
    ecl_place *kept = &learner->kept;
    *kept = *place;
    /* If the region's size has changed, the ring follows as soon as nothing needed goes round its end. */
    if (kept->span <= kept->end && kept->end < learner->region_bytes) kept->ring_bytes = learner->region_bytes;
    for (int each = 0; each < ECL_MOST_WORN; each++)
        if (kept->worn[each] >= kept->ring_bytes) kept->worn[each] = ECL_NOWHERE;
    /* The journal must leave room for a checkpoint of everything. */
    const uint32_t room = ecl_room(learner);
    const uint32_t left = room - ECL_LESSER(room, ecl_whole_sectors(learner, ecl_model.checkpoint_bytes));
    learner->log = (ecl_pending){.page = plus(kept, kept->end, PAGE)};
    learner->log.journal_end = ECL_LESSER(left, ecl_whole_sectors(learner, ecl_model.journal_bytes));
}

/* A full page is written at once, since until then the address of the next byte is not known. */
bool ecl_journal_append(edgecl_learner *learner, const uint8_t *bytes, uint32_t length) {
    for (uint32_t count = 0; length || learner->log.filled == PAGE; bytes += count, length -= count) {
        if (learner->log.filled == PAGE && ecl_write_page(learner, true) == ECL_FAILED) {
            /* The page stays in RAM, and the next image brings a checkpoint that tries it again. */
            ecl_rewind(learner, true);
            learner->log.journal_end = 0;
            return false;
        }
        count = ecl_put(learner, bytes, length);
    }
    return true;
}
