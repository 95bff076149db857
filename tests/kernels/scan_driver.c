/* Runs the scan named by its argument on arrays from stdin, and writes the bounds and block_max to stdout.
 * Each array has an allocation of its exact size, so that AddressSanitizer sees any step outside it. */
#include <stdio.h>
#include <stdlib.h>

#include "scan.h"

static void *take(size_t size) {
    void *data = malloc(size);
    if (fread(data, 1, size, stdin) != size) exit(2);
    return data;
}

int main(int count, char **arguments) {
    scan_function *scan = count == 2 ? ragward_scan(arguments[1]) : NULL;
    if (!scan) return 3;
    int64_t *shape = take(2 * sizeof(int64_t)), blocks = shape[0], code_bytes = shape[1];
    uint8_t *codes = take(blocks * code_bytes * BLOCK_ROWS);
    float *factors = take(blocks * 2 * BLOCK_ROWS * sizeof(float));
    uint64_t *bitmap = take(blocks * sizeof(uint64_t));
    uint8_t *tables = take(code_bytes * 2 * TABLE_BYTES);
    scan_query *query = take(sizeof(scan_query));
    float *bounds = calloc(blocks * BLOCK_ROWS, sizeof(float)), *block_max = calloc(blocks, sizeof(float));

    scan(codes, factors, bitmap, blocks, code_bytes, tables, query, bounds, block_max);
    fwrite(bounds, sizeof(float), blocks * BLOCK_ROWS, stdout);
    fwrite(block_max, sizeof(float), blocks, stdout);
    return 0;
}
