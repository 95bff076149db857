/* The 1-bit vector scan: an upper bound on each row's cosine to a query.
 *
 * Rows come in blocks of 64. A block stores byte j of all its rows' codes side by side, so that one
 * byte shuffle looks up four dimensions of a whole register of rows. Within those 64 bytes, position
 * 2i is row i and position 2i + 1 is row 32 + i: splitting 16-bit lanes then gives rows in order.
 *
 * The caller has checked every size. `scan_blocks` in kernels/scan.py does the same in numba.
 */
#ifndef RAGWARD_SCAN_H
#define RAGWARD_SCAN_H

#include <math.h>
#include <stdint.h>

enum { BLOCK_ROWS = 64, TABLE_BYTES = 16 };

/* What a query adds to its tables, for one segment. `ScanQuery` in kernels/scan.py has the same layout. */
typedef struct {
    float slope;        /* what one unit of a table entry is worth */
    float intercept;    /* centres the sum on zero, and adds the margin for the estimate's error */
    float centroid_dot; /* the dot product of the query and the segment's centroid */
} scan_query;

/* With `sum` the total of a row's table entries, and `scale` and `offset` its factors:
 *     bound = (sum * query->slope + query->intercept) * scale + offset + query->centroid_dot
 * Entries are at most 60, so four fit a byte, and a row's sum is below 65,536. */
typedef void scan_function(
    const uint8_t *codes,  /* [blocks][code_bytes][64] */
    const float *factors,  /* [blocks][2][64]: scales, then offsets */
    const uint64_t *bitmap, /* [blocks]: the readable rows; a block with none is skipped */
    int64_t blocks,
    int64_t code_bytes,    /* even */
    const uint8_t *tables, /* [code_bytes][2][16]: for the low nibble, then the high one */
    const scan_query *query,
    float *bounds,         /* out [blocks][64]; untouched for a skipped block */
    float *block_max       /* out [blocks]: the highest bound, or -infinity if skipped */
);

/* The scans wait on memory, and the hardware's own prefetching stops at each page. So while a block is
 * scored, the next is fetched if it is readable. This prefetches the next block's factors, and returns
 * how far ahead its codes lie. */
static inline int64_t look_ahead(const float *factors, const uint64_t *bitmap, int64_t block, int64_t blocks,
                                 int64_t code_bytes) {
    if (block + 1 == blocks || !bitmap[block + 1]) return 0;
    for (int at = 0; at < 2 * BLOCK_ROWS; at += 16)
        __builtin_prefetch(factors + (block + 1) * 2 * BLOCK_ROWS + at);
    return code_bytes * BLOCK_ROWS;
}

scan_function scan_avx512, scan_avx2, scan_neon;

/* The scan with this name, or NULL if this CPU and its operating system cannot run it. */
__attribute__((visibility("default"))) scan_function *ragward_scan(const char *name);

#endif
