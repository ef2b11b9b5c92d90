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

enum { COUNTERS, LABELS, WAITING_OUTPUTS, WAITING, SHARES, SECTIONS = 7 };

/* One of the sections that come before the records. Those before SHARES are the front. */
static section section_of(const ecl_counters *counters, int index) {
    const ecl_map *map = &ecl_model.map;
    const uint32_t weight_bytes = 4 * ecl_model.weight_count;
    const section sections[SECTIONS] = {
        {0, sizeof *counters},
        {map->labels, 2 * counters->classes},
        {map->waiting_outputs, 2 * counters->waiting},
        {map->waiting, counters->waiting * (uint32_t)ecl_values(ecl_model.image)},
        {map->shares, ecl_model.recipe.prior ? 4 * ecl_model.outputs : 0},
        {map->weights, weight_bytes},
        {map->average, ecl_model.recipe.average ? weight_bytes : 0},
    };
    return sections[index];
}

void ecl_measure_model(const ecl_counters *counters, ecl_place *place) {
    place->front_bytes = place->weight_bytes = 0, place->examples = counters->examples;
    for (int index = 0; index < SECTIONS; index++)
        *(index < SHARES ? &place->front_bytes : &place->weight_bytes) += section_of(counters, index).bytes;
}

const uint8_t *ecl_model_piece(edgecl_learner *learner, uint32_t offset, uint32_t *length) {
    section part = section_of(&learner->now, 0);
    for (int index = 1; index < SECTIONS && offset >= part.bytes; index++)
        offset -= part.bytes, part = section_of(&learner->now, index);
    *length = part.bytes - offset;
    return ECL_AT(uint8_t, learner, part.offset + offset);
}

bool ecl_write_body(edgecl_learner *learner, ecl_sink sink, void *context) {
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

static bool counters_are_sound(const ecl_counters *c) {
    uint64_t counts = c->images_received | c->images_trained | c->images_since_new_class | c->offered;
    return counts < LARGEST_COUNT && c->classes <= ecl_model.outputs && c->classes >= ecl_model.known_classes
        && c->waiting < (uint32_t)ecl_model.recipe.batch && c->examples <= buffer->slots
        && c->record_bytes <= buffer->room;
}

ecl_place ecl_no_place(const edgecl_learner *learner, uint32_t ring_bytes) {
    ecl_place place = {.ring_bytes = ring_bytes, .sector_bytes = learner->flash.sector_bytes};
    place.head = place.front = place.weights = place.index = place.records = ECL_NOWHERE;
    memset(place.worn, 0xFF, sizeof place.worn);
    return place;
}

/* In format 1, the parts follow the head and each other. */
bool ecl_locate_format_1(
    edgecl_learner *learner, uint32_t ring_bytes, uint32_t address, const ecl_head *head, ecl_place *place) {
    ecl_counters counters;
    *place = ecl_no_place(learner, ring_bytes);
    place->head = address, place->front = address + EDGECL_PAGE_BYTES, place->body_crc = head->body_crc;
    if (ring_bytes && (uint64_t)address + EDGECL_PAGE_BYTES + head->body_bytes > ring_bytes) return false;
    if (!ecl_fetch(learner, place, place->front, &counters, sizeof counters)) return false;
    if (!counters_are_sound(&counters)) return false;
    ecl_measure_model(&counters, place);
    place->weights = place->front + place->front_bytes, place->records = place->weights + place->weight_bytes;
    return place->front_bytes + place->weight_bytes + counters.record_bytes == head->body_bytes;
}

/* A walk through a checkpoint. It either checks the bytes, or takes them as the learner's state. */
typedef struct {
    edgecl_learner *learner;
    const ecl_place *place;
    bool take;
    uint32_t address, crc;
} reader;

/* Reads on, into `into` or else into the checksum. With a `bound`, the bytes are numbers of 16 bits below it. */
static bool read_on(reader *r, uint8_t *into, uint32_t length, uint32_t bound) {
    for (uint32_t at = 0, count; at < length; at += count) {
        uint8_t *piece = into ? into + at : ECL_PART(uint8_t, r->learner, page);
        count = ECL_LESSER(length - at, EDGECL_PAGE_BYTES);
        if (!ecl_fetch(r->learner, r->place, r->address, piece, count)) return false;
        for (uint32_t i = 0; bound != ECL_NOWHERE && i < count; i += 2)
            if (piece[i] + 256u * piece[i + 1] >= bound) return false;
        if (!r->take) r->crc = ecl_crc(r->crc, piece, count);
        r->address = ecl_advance(r->place, r->address, count);
    }
    return true;
}

static bool read_model(reader *r, ecl_counters *counters) {
    r->address = r->place->front;
    if (!read_on(r, (uint8_t *)counters, sizeof *counters, ECL_NOWHERE) || !counters_are_sound(counters)) return false;
    for (int index = LABELS; index < SECTIONS; index++) {
        const section part = section_of(counters, index);
        const uint32_t bound =
            index == LABELS ? ecl_model.outputs : index == WAITING_OUTPUTS ? counters->classes : ECL_NOWHERE;
        if (index == SHARES) r->address = r->place->weights;
        if (!read_on(r, r->take ? ECL_AT(uint8_t, r->learner, part.offset) : NULL, part.bytes, bound)) return false;
    }
    return true;
}

/* Reads a record, and counts it in `counters`. There are `room` bytes for all of them. */
static bool read_record(reader *r, ecl_counters *counters, uint32_t room, bool may_be_unreadable) {
    edgecl_learner *learner = r->learner;
    const uint32_t address = r->address, at = counters->record_bytes, slot = counters->examples;
    uint8_t head[ECL_RECORD_HEAD_BYTES];
    uint32_t output, length, head_length, head_room = ECL_LESSER(room - at, ECL_RECORD_HEAD_BYTES);
    if (!ecl_fetch(learner, r->place, address, head, head_room)) return false;
    if (!ecl_parse_head(head, head_room, &output, &length, &head_length)) return false;
    if (output >= counters->classes || (length += head_length) > room - at) return false;
    uint8_t *into = r->take && !buffer->in_flash ? ECL_PART(uint8_t, learner, records) + at : NULL;
    if (r->take && !into && !may_be_unreadable) r->address = ecl_advance(r->place, address, length);
    else if (!read_on(r, into, length, ECL_NOWHERE)) return false;
    if (into && !ecl_same(into, head, head_length)) return false;
    counters->examples++, counters->record_bytes += length;
    if (!r->take) return true;
    ECL_PART(uint32_t, learner, addresses)[slot] = into ? at : address;
    ECL_PART(uint16_t, learner, stored_outputs)[slot] = (uint16_t)output;
    ECL_PART(uint32_t, learner, class_sizes)[output]++;
    return true;
}

static bool read_records(reader *r, ecl_counters *counters, bool skip_damaged) {
    const uint32_t examples = counters->examples, bytes = counters->record_bytes;
    const bool indexed = r->place->index != ECL_NOWHERE;
    uint32_t entry = r->place->index;
    counters->examples = counters->record_bytes = 0, r->address = r->place->records;
    for (uint32_t slot = 0; slot < examples; slot++) {
        const bool located = !indexed || ecl_fetch(r->learner, r->place, entry, &r->address, sizeof r->address);
        if (!(located && read_record(r, counters, bytes, skip_damaged)) && !(skip_damaged && indexed)) break;
        if (indexed) entry = ecl_advance(r->place, entry, sizeof entry);
    }
    return skip_damaged || (counters->examples == examples && counters->record_bytes == bytes);
}

ecl_condition ecl_check(edgecl_learner *learner, const ecl_place *place) {
    reader r = {learner, place, false, 0, 0};
    ecl_counters counters;
    if (!read_model(&r, &counters)) return ECL_BROKEN;
    const bool model_is_whole = r.crc == place->model_crc;
    if (read_records(&r, &counters, false) && r.crc == place->body_crc) return ECL_WHOLE;
    return model_is_whole ? ECL_MODEL_WHOLE : ECL_BROKEN;
}

/* Loads a checkpoint. The selection's caches are left for the first job that trains. */
bool ecl_load(edgecl_learner *learner, const ecl_place *place, bool skip_damaged) {
    reader r = {learner, place, true, 0, 0};
    ecl_counters counters;
    memset(ECL_PART(uint32_t, learner, class_sizes), 0, ecl_model.outputs * sizeof(uint32_t));
    if (!read_model(&r, &counters) || !read_records(&r, &counters, skip_damaged) || learner->fault) return false;
    learner->now = counters, learner->exported = !place->ring_bytes;
    learner->has_caches = buffer->select != ECL_ESS && !buffer->finds_copies;
    return true;
}

void ecl_load_exported(edgecl_learner *learner) {
    ecl_head head;
    memcpy(&head, ecl_model.exported, sizeof head);
    learner->fault = EDGECL_OK;
    ecl_place place;
    if (ecl_locate_format_1(learner, 0, 0, &head, &place)) ecl_load(learner, &place, false);
}
