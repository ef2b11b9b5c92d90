/* The log's bytes in flash.
 *
 * The region is cut into segments of whole sectors. A segment is a run of entries, with bytes of 0xFF between
 * some. An entry is an ecl_entry_head, `length` bytes, and a checksum of both. Each change is one entry with
 * the next serial number, so a power cut leaves all of it or none.
 *
 *   key               holds
 *   ECL_SEGMENT_KEY   an ecl_segment_head. It starts each segment, and its serial is the segment's sequence number.
 *   a slot            that slot's record, and at first the counters too. It replaces the slot's earlier photo.
 *   ECL_SNAPSHOT_KEY  an ecl_snapshot_head, a bit for each slot that has a photo, and the names.
 *
 * For each key the highest serial counts. A photo older than the snapshot counts only if its bit is set. The
 * exported photos have the first slots and serials, and stay in the program's constants.
 * docs/backbone-formats.md in edgecl's repository has the rest.
 */
#ifndef ECL_HEAD_FLASH_H
#define ECL_HEAD_FLASH_H

#include "head.h"

#define ECL_SEGMENT_MAGIC 0x534C4345u /* "ECLS" */
enum { ECL_SEGMENT_VERSION = 1, ECL_SNAPSHOT_KEY = 0xFFFD, ECL_SEGMENT_KEY = 0xFFFE, ECL_ENTRY_BYTES = 12 };

typedef struct {
    uint32_t serial;
    uint16_t key, length;
} ecl_entry_head;

typedef struct {
    uint32_t magic, origin;
    uint32_t first_sequence; /* earlier segments belong to a learner that this one has superseded */
    uint16_t version, pages, slots, max_classes, worn[ECL_MOST_WORN];
} ecl_segment_head;

typedef struct {
    uint64_t spent; /* this and `images` count from the export */
    uint32_t images;
    uint16_t undoable, check;
} ecl_stored_counters;

/* It has its own sizes, since firmware with more slots or classes may carry on from it. */
typedef struct {
    ecl_stored_counters counters;
    uint32_t slots, max_classes;
} ecl_snapshot_head;

enum { ECL_SEGMENT_HEAD_BYTES = ECL_ENTRY_BYTES + sizeof(ecl_segment_head) };

#define ECL_BITMAP_BYTES(slots) (((slots) + 7) / 8)
#define ECL_PAYLOAD (PART(uint8_t, entry) + sizeof(ecl_entry_head))

/* Whether the bytes could be read. If not, they are zeros; and if nothing can be, that is the learner's fault. */
bool ecl_read_flash(edgecl_learner *learner, uint32_t address, void *into, uint32_t length);
bool ecl_read_entry(edgecl_learner *learner, uint32_t address, uint32_t length); /* whether it is whole */
uint32_t ecl_free_segments(edgecl_learner *learner, uint32_t *next_free, uint32_t *emptiest);
bool ecl_find_places_again(edgecl_learner *learner); /* whether the flash still has the log that the RAM has */

#endif
