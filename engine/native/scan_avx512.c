#include "scan.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f,avx512bw")))

/* The table entries of one code byte of 64 rows. */
AVX512 static inline __m512i look_up(const uint8_t *codes, const uint8_t *tables) {
    const __m512i nibble = _mm512_set1_epi8(15);
    __m512i bytes = _mm512_loadu_si512(codes);
    __m512i low = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)tables));
    __m512i high = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)tables + 1));
    return _mm512_add_epi8(
        _mm512_shuffle_epi8(low, _mm512_and_si512(bytes, nibble)),
        _mm512_shuffle_epi8(high, _mm512_and_si512(_mm512_srli_epi16(bytes, 4), nibble)));
}

AVX512 void scan_avx512(const uint8_t *codes, const float *factors, const uint64_t *bitmap,
                        int64_t blocks, int64_t code_bytes, const uint8_t *tables, const scan_query *query,
                        float *bounds, float *block_max) {
    for (int64_t block = 0; block < blocks; block++) {
        block_max[block] = -INFINITY;
        if (!bitmap[block]) continue;
        const uint8_t *code = codes + block * code_bytes * BLOCK_ROWS;
        int64_t ahead = look_ahead(factors, bitmap, block, blocks, code_bytes);

        /* `both` adds byte pairs as 16-bit lanes; taking the odd bytes out later leaves the even. */
        __m512i both = _mm512_setzero_si512(), odd = _mm512_setzero_si512();
        for (int64_t j = 0; j < code_bytes; j += 2, code += 2 * BLOCK_ROWS) {
            __builtin_prefetch(code + ahead);
            __builtin_prefetch(code + ahead + BLOCK_ROWS);
            const uint8_t *table = tables + j * 2 * TABLE_BYTES;
            __m512i four = _mm512_add_epi8(look_up(code, table),
                                           look_up(code + BLOCK_ROWS, table + 2 * TABLE_BYTES));
            both = _mm512_add_epi16(both, four);
            odd = _mm512_add_epi16(odd, _mm512_srli_epi16(four, 8));
        }
        uint16_t sums[BLOCK_ROWS];
        _mm512_storeu_si512(sums, _mm512_sub_epi16(both, _mm512_slli_epi16(odd, 8)));
        _mm512_storeu_si512(sums + 32, odd);

        const float *scales = factors + block * 2 * BLOCK_ROWS, *offsets = scales + BLOCK_ROWS;
        const __m512 slope = _mm512_set1_ps(query->slope), intercept = _mm512_set1_ps(query->intercept);
        const __m512 centroid_dot = _mm512_set1_ps(query->centroid_dot);
        __m512 highest = _mm512_set1_ps(-INFINITY);
        for (int row = 0; row < BLOCK_ROWS; row += 16) {
            __m512i sum = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)(sums + row)));
            __m512 bound = _mm512_fmadd_ps(_mm512_fmadd_ps(_mm512_cvtepi32_ps(sum), slope, intercept),
                                           _mm512_loadu_ps(scales + row),
                                           _mm512_add_ps(_mm512_loadu_ps(offsets + row), centroid_dot));
            _mm512_storeu_ps(bounds + block * BLOCK_ROWS + row, bound);
            highest = _mm512_max_ps(highest, bound);
        }
        block_max[block] = _mm512_reduce_max_ps(highest);
    }
}
#endif
