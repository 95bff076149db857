/* Runs the scan named by its argument on arrays from stdin, and writes the bounds and peaks to stdout.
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
    uint64_t *mask = take(blocks * sizeof(uint64_t));
    uint8_t *tables = take(code_bytes * 2 * TABLE_BYTES);
    float *line = take(3 * sizeof(float));
    float *bounds = calloc(blocks * BLOCK_ROWS, sizeof(float)), *peaks = calloc(blocks, sizeof(float));

    scan(codes, factors, mask, blocks, code_bytes, tables, line, bounds, peaks);
    fwrite(bounds, sizeof(float), blocks * BLOCK_ROWS, stdout);
    fwrite(peaks, sizeof(float), blocks, stdout);
    return 0;
}
