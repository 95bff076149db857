/* The 1-bit vector scan: an upper bound on each row's cosine to a query.
 *
 * Rows come in blocks of 64. A block stores byte j of all its rows' codes side by side, so that one
 * byte shuffle looks up four dimensions of a whole register of rows. Within those 64 bytes, position
 * 2i is row i and position 2i + 1 is row 32 + i: splitting 16-bit lanes then gives rows in order.
 *
 * The caller has checked every size. `scan_blocks` in kernels/scan.py is the numba twin.
 */
#ifndef RAGWARD_SCAN_H
#define RAGWARD_SCAN_H

#include <math.h>
#include <stdint.h>

enum { BLOCK_ROWS = 64, TABLE_BYTES = 16 };

/* With `sum` the total of a row's table entries:
 *     bound = (sum * line[0] + line[1]) * scale + offset + line[2]
 * Entries are at most 60, so four fit a byte, and a row's sum is below 65,536. */
typedef void scan_function(
    const uint8_t *codes,  /* [blocks][code_bytes][64] */
    const float *factors,  /* [blocks][2][64]: scales, then offsets */
    const uint64_t *mask,  /* [blocks]: a block whose word is 0 is skipped */
    int64_t blocks,
    int64_t code_bytes,    /* even */
    const uint8_t *tables, /* [code_bytes][2][16]: for the low nibble, then the high one */
    const float *line,     /* [3] */
    float *bounds,         /* out [blocks][64]; untouched for a skipped block */
    float *peaks           /* out [blocks]: the highest bound, or -infinity if skipped */
);

/* The scans wait on memory, and the hardware's own prefetching stops at each page. So while a block is
 * scored, the next is fetched if it is readable. This starts on its factors, and returns how far its
 * codes lie ahead. */
static inline int64_t look_ahead(const float *factors, const uint64_t *mask, int64_t block, int64_t blocks,
                                 int64_t code_bytes) {
    if (block + 1 == blocks || !mask[block + 1]) return 0;
    for (int at = 0; at < 2 * BLOCK_ROWS; at += 16)
        __builtin_prefetch(factors + (block + 1) * 2 * BLOCK_ROWS + at);
    return code_bytes * BLOCK_ROWS;
}

scan_function scan_avx512, scan_avx2, scan_neon;

/* The scan with this name, or NULL if this CPU and its operating system cannot run it. */
__attribute__((visibility("default"))) scan_function *ragward_scan(const char *name);

#endif
