/* A checkpoint's bytes, written and read. docs/formats.md specifies them.
 *
 * The exported state is a checkpoint too. Nothing that is read is trusted: a body is checked whole before any
 * of it is taken, and checked again as it is taken.
 */
#include "learner.h"

#define LARGEST_COUNT (UINT64_C(1) << 62)

static const ecl_buffer *const buffer = &ecl_model.buffer;

typedef struct {
    uint32_t offset, bytes;
} section;

enum { LABELS, WAITING_OUTPUTS, SECTIONS = 6 };

/* One of the sections that lie between the counters and the records. */
static section section_of(const ecl_counters *counters, int index) {
    const ecl_map *map = &ecl_model.map;
    const uint32_t weight_bytes = 4 * ecl_model.weight_count;
    const section sections[SECTIONS] = {
        {map->labels, 2 * counters->classes},
        {map->waiting_outputs, 2 * counters->waiting},
        {map->waiting, counters->waiting * (uint32_t)ecl_values(ecl_model.image)},
        {map->shares, ecl_model.recipe.prior ? 4 * ecl_model.outputs : 0},
        {map->weights, weight_bytes},
        {map->average, ecl_model.recipe.average ? weight_bytes : 0},
    };
    return sections[index];
}

static uint32_t bytes_before_records(const ecl_counters *counters) {
    uint32_t bytes = sizeof *counters;
    for (int index = 0; index < SECTIONS; index++) bytes += section_of(counters, index).bytes;
    return bytes;
}

bool ecl_write_body(edgecl_learner *learner, ecl_sink sink, void *context) {
    if (sink(context, &learner->now, sizeof learner->now)) return false;
    for (int index = 0; index < SECTIONS; index++) {
        section part = section_of(&learner->now, index);
        if (part.bytes && sink(context, ECL_AT(uint8_t, learner, part.offset), part.bytes)) return false;
    }
    for (uint32_t slot = 0; slot < learner->now.examples; slot++) {
        uint8_t head[ECL_RECORD_HEAD_BYTES];
        uint32_t length;
        const uint8_t *payload = ecl_payload(learner, slot, ECL_PART(uint8_t, learner, record), &length);
        uint32_t head_length = ecl_record_head(ECL_PART(uint16_t, learner, stored_outputs)[slot], length, head);
        if (learner->fault || sink(context, head, head_length) || sink(context, payload, length)) return false;
    }
    return true;
}

uint8_t *ecl_head_page(edgecl_learner *learner, uint32_t sequence, uint32_t body_bytes, uint32_t body_crc) {
    ecl_head head =
        {ECL_MAGIC, ECL_VERSION, ecl_model.fingerprint, ecl_model.outputs, sequence, body_bytes, body_crc, 0};
    head.head_crc = ecl_crc(0, &head, offsetof(ecl_head, head_crc));
    uint8_t *page = memset(ECL_PART(uint8_t, learner, page), 0xFF, EDGECL_PAGE_BYTES);
    return memcpy(page, &head, sizeof head);
}

/* Reads from flash, or from the exported state. What cannot be read comes as zeros. */
void ecl_fetch(edgecl_learner *learner, bool exported, uint32_t address, void *into, uint32_t length) {
    if (exported) {
        memcpy(into, ecl_model.exported + address, length);
    } else if (length && learner->flash.read(learner->flash.context, address, into, length)) {
        memset(into, 0, length);
        ecl_fail(learner, EDGECL_FLASH_FAILED);
    }
}

static bool counters_are_sound(const ecl_counters *c, uint32_t body_bytes) {
    uint64_t counts = c->images_received | c->images_trained | c->images_since_new_class | c->offered;
    return counts < LARGEST_COUNT && c->classes <= ecl_model.outputs && c->classes >= ecl_model.known_classes
        && c->waiting < (uint32_t)ecl_model.recipe.batch && c->examples <= buffer->slots
        && c->record_bytes <= buffer->room && bytes_before_records(c) + c->record_bytes == body_bytes;
}

/* Whether `count` numbers of 16 bits are all below `bound`. With `take`, they are the learner's own. */
static bool all_below(
    edgecl_learner *learner, ecl_place place, bool take, section part, uint32_t address, uint32_t bound) {
    for (uint32_t at = 0; at < part.bytes; at += 2) {
        uint16_t number;
        if (take) number = *ECL_AT(uint16_t, learner, part.offset + at);
        else ecl_fetch(learner, place.exported, address + at, &number, sizeof number);
        if (number >= bound) return false;
    }
    return true;
}

static bool read_records(
    edgecl_learner *learner, ecl_place place, bool take, const ecl_counters *counters, uint32_t start) {
    uint8_t *records = ECL_PART(uint8_t, learner, records), head[ECL_RECORD_HEAD_BYTES];
    const bool in_ram = take && !buffer->in_flash;
    uint32_t at = 0, output, length, head_length;
    if (in_ram) ecl_fetch(learner, place.exported, start, records, counters->record_bytes);
    for (uint32_t slot = 0; slot < counters->examples; slot++, at += head_length + length) {
        uint32_t left = counters->record_bytes - at, room = ECL_LESSER(left, ECL_RECORD_HEAD_BYTES);
        if (!in_ram) ecl_fetch(learner, place.exported, start + at, head, room);
        if (!ecl_parse_head(in_ram ? records + at : head, room, &output, &length, &head_length)) return false;
        if (output >= counters->classes || head_length + length > left) return false;
        if (!take) continue;
        ECL_PART(uint32_t, learner, addresses)[slot] = in_ram ? at : start + at;
        ECL_PART(uint16_t, learner, stored_outputs)[slot] = (uint16_t)output;
        ECL_PART(uint32_t, learner, class_sizes)[output]++;
    }
    return at == counters->record_bytes;
}

/* Checks a body's structure, and with `take` makes it the learner's state. */
static bool read_body(edgecl_learner *learner, ecl_place place, uint32_t body_bytes, bool take) {
    ecl_counters counters;
    uint32_t address = place.address + EDGECL_PAGE_BYTES;
    ecl_fetch(learner, place.exported, address, &counters, sizeof counters);
    if (!counters_are_sound(&counters, body_bytes)) return false;
    address += sizeof counters;
    for (int index = 0; index < SECTIONS; index++) {
        section part = section_of(&counters, index);
        uint32_t bound = index == LABELS ? ecl_model.outputs : counters.classes;
        if (take) ecl_fetch(learner, place.exported, address, ECL_AT(uint8_t, learner, part.offset), part.bytes);
        if (index <= WAITING_OUTPUTS && !all_below(learner, place, take, part, address, bound)) return false;
        address += part.bytes;
    }
    if (take) {
        learner->now = counters;
        learner->exported = place.exported;
        memset(ECL_PART(uint32_t, learner, class_sizes), 0, ecl_model.outputs * sizeof(uint32_t));
    }
    return read_records(learner, place, take, &counters, address) && !learner->fault;
}

bool ecl_body_is_whole(edgecl_learner *learner, ecl_place place, uint32_t body_bytes, uint32_t body_crc) {
    uint8_t *page = ECL_PART(uint8_t, learner, page);
    uint32_t crc = 0;
    if (body_bytes > ecl_model.checkpoint_bytes - EDGECL_PAGE_BYTES) return false;
    for (uint32_t at = 0; at < body_bytes; at += EDGECL_PAGE_BYTES) {
        uint32_t length = ECL_LESSER(body_bytes - at, EDGECL_PAGE_BYTES);
        ecl_fetch(learner, place.exported, place.address + EDGECL_PAGE_BYTES + at, page, length);
        crc = ecl_crc(crc, page, length);
    }
    return crc == body_crc && read_body(learner, place, body_bytes, false);
}

/* Loads a checkpoint's body. The selection's caches are rebuilt outside the MAC limit: they were paid for when the
 * images came. */
bool ecl_load(edgecl_learner *learner, ecl_place place, uint32_t body_bytes) {
    if (!read_body(learner, place, body_bytes, true)) return false;
    uint8_t *decoded = ECL_PART(uint8_t, learner, decoded);
    for (uint32_t slot = 0; slot < learner->now.examples && (buffer->select == ECL_ESS || buffer->finds_copies); slot++) {
        ecl_decode_stored(learner, slot, decoded);
        if (learner->fault == EDGECL_BAD_EXAMPLE) learner->fault = EDGECL_OK; /* it is reported when it is replayed */
        if (buffer->select == ECL_ESS) ecl_ess_note(learner, slot, decoded);
        if (buffer->finds_copies) ecl_copies_note(learner, slot, decoded);
    }
    return !learner->fault;
}

void ecl_load_exported(edgecl_learner *learner) {
    ecl_head head;
    memcpy(&head, ecl_model.exported, sizeof head);
    learner->fault = EDGECL_OK;
    learner->journal_page = learner->journal_at = learner->journal_end = 0;
    ecl_load(learner, (ecl_place){true, 0}, head.body_bytes);
}

/* Points the index at the records of the state just written at `place`. They lie in the order of the slots. */
void ecl_readdress(edgecl_learner *learner, ecl_place place) {
    uint32_t address = place.address + EDGECL_PAGE_BYTES + bytes_before_records(&learner->now);
    learner->exported = place.exported;
    for (uint32_t slot = 0; slot < learner->now.examples; slot++) {
        ECL_PART(uint32_t, learner, addresses)[slot] = address;
        address += ecl_record_bytes(learner, slot);
    }
}
