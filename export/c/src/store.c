/* The stored examples' records, and their index by slot.
 *
 * In RAM the records lie end to end, in any order. In flash they lie anywhere in the ring: new ones in the journal,
 * which follows the last checkpoint. A removed one is just not named by the next checkpoint.
 */
#include "learner.h"

static const ecl_buffer *const buffer = &ecl_model.buffer;

static uint32_t put_varint(uint32_t number, uint8_t *bytes) {
    uint32_t length = 0;
    for (; number > 127; number >>= 7) bytes[length++] = (uint8_t)(number | 128);
    bytes[length] = (uint8_t)number;
    return length + 1;
}

/* Reads an unsigned LEB128 number. It returns false unless that is in its shortest form, of at most four bytes. */
static bool get_varint(const uint8_t *bytes, uint32_t room, uint32_t *at, uint32_t *number) {
    *number = 0;
    for (int shift = 0; shift < 28 && *at < room; shift += 7) {
        uint8_t byte = bytes[(*at)++];
        *number |= (uint32_t)(byte & 127) << shift;
        if (byte < 128) return byte || !shift;
    }
    return false;
}

uint32_t ecl_record_head(uint32_t output, uint32_t length, uint8_t *head) {
    uint32_t at = put_varint(output, head);
    return buffer->fixed_length ? at : at + put_varint(length, head + at);
}

bool ecl_parse_head(const uint8_t *head, uint32_t room, uint32_t *output, uint32_t *length, uint32_t *head_length) {
    *head_length = 0, *length = buffer->fixed_length;
    if (!get_varint(head, room, head_length, output)) return false;
    if (!buffer->fixed_length && !get_varint(head, room, head_length, length)) return false;
    return *length <= buffer->longest;
}

static uint32_t address_of(edgecl_learner *learner, uint32_t slot) {
    return ECL_PART(uint32_t, learner, addresses)[slot] & (buffer->in_flash ? UINT32_MAX : ~ECL_UNSAVED);
}

static void read_record(edgecl_learner *learner, uint32_t slot, uint32_t offset, uint8_t *into, uint32_t length) {
    const ecl_place *kept = &learner->kept;
    const uint32_t address = address_of(learner, slot);
    if (!buffer->in_flash) memcpy(into, ECL_PART(uint8_t, learner, records) + address + offset, length);
    else if (learner->exported) memcpy(into, ecl_model.exported + address + offset, length);
    else if (!ecl_fetch(learner, kept, ecl_advance(kept, address, offset), into, length))
        ecl_fail(learner, EDGECL_FLASH_FAILED);
}

/* Gives the length of a record's head. If the flash has failed, the payload's is still one that is safe. */
static uint32_t measure(edgecl_learner *learner, uint32_t slot, uint32_t *length) {
    uint32_t output, head_length;
    uint8_t head[ECL_RECORD_HEAD_BYTES];
    read_record(learner, slot, 0, head, sizeof head);
    if (!ecl_parse_head(head, sizeof head, &output, length, &head_length)) {
        ecl_fail(learner, EDGECL_FLASH_FAILED);
        *length = buffer->fixed_length;
    }
    return head_length;
}

uint32_t ecl_record_bytes(edgecl_learner *learner, uint32_t slot) {
    uint32_t length, head_length = measure(learner, slot, &length);
    return head_length + length;
}

/* A slot's payload: where it lies in RAM, or else a copy in `room`. */
const uint8_t *ecl_payload(edgecl_learner *learner, uint32_t slot, uint8_t *room, uint32_t *length) {
    const uint32_t head_length = measure(learner, slot, length);
    if (!buffer->in_flash) return ECL_PART(uint8_t, learner, records) + address_of(learner, slot) + head_length;
    read_record(learner, slot, head_length, room, *length);
    return room;
}

uint32_t ecl_record_piece(edgecl_learner *learner, uint32_t slot, uint32_t offset, uint8_t *into, uint32_t room) {
    const uint32_t size = ecl_record_bytes(learner, slot), left = size - ECL_LESSER(offset, size);
    read_record(learner, slot, offset, into, ECL_LESSER(left, room));
    return left;
}

bool ecl_append(edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length) {
    ecl_counters *now = &learner->now;
    uint8_t head[ECL_RECORD_HEAD_BYTES];
    uint32_t head_length = ecl_record_head(output, length, head);
    uint32_t address = buffer->in_flash ? ecl_next_address(learner) : now->record_bytes;
    if (buffer->in_flash) {
        if (!ecl_journal_append(learner, head, head_length) || !ecl_journal_append(learner, payload, length))
            return false;
    } else {
        memcpy(ECL_PART(uint8_t, learner, records) + address, head, head_length);
        memcpy(ECL_PART(uint8_t, learner, records) + address + head_length, payload, length);
    }
    ECL_PART(uint32_t, learner, addresses)[now->examples] = address;
    ECL_PART(uint16_t, learner, stored_outputs)[now->examples++] = (uint16_t)output;
    ECL_PART(uint32_t, learner, class_sizes)[output]++;
    now->record_bytes += head_length + length;
    now->peak_record_bytes = ECL_GREATER(now->peak_record_bytes, now->record_bytes);
    now->peak_examples = ECL_GREATER(now->peak_examples, now->examples);
    return true;
}

/* Closes a gap among the records in RAM. If the last record is as long it takes the freed bytes, which moves far
 * less. */
static void close_gap(edgecl_learner *learner, uint32_t start, uint32_t size) {
    uint32_t *addresses = ECL_PART(uint32_t, learner, addresses), end = learner->now.record_bytes;
    uint8_t *records = ECL_PART(uint8_t, learner, records);
    for (uint32_t slot = 0; slot < learner->now.examples && buffer->fixed_length; slot++)
        if (addresses[slot] == end - size && addresses[slot] > start) {
            memcpy(records + start, records + addresses[slot], size);
            addresses[slot] = start;
            return;
        }
    memmove(records + start, records + start + size, end - start - size);
    for (uint32_t slot = 0; slot < learner->now.examples; slot++) addresses[slot] -= addresses[slot] > start ? size : 0;
}

/* Removes an example. The last one takes the freed slot, so that the others keep theirs. */
void ecl_remove(edgecl_learner *learner, uint32_t slot, uint32_t size) {
    uint32_t *addresses = ECL_PART(uint32_t, learner, addresses);
    uint16_t *outputs = ECL_PART(uint16_t, learner, stored_outputs);
    if (!buffer->in_flash) close_gap(learner, addresses[slot], size);
    ECL_PART(uint32_t, learner, class_sizes)[outputs[slot]]--;
    learner->now.record_bytes -= size;
    uint32_t last = --learner->now.examples;
    addresses[slot] = addresses[last], outputs[slot] = outputs[last];
}

/* The slot of a class's example, for an `index` below its size. */
uint32_t ecl_member(edgecl_learner *learner, uint32_t output, uint32_t index) {
    const uint16_t *outputs = ECL_PART(uint16_t, learner, stored_outputs);
    uint32_t slot = 0;
    for (uint32_t seen = 0; (seen += outputs[slot] == output) <= index;) slot++;
    return slot;
}
