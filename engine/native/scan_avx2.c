#include "scan.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma")))

/* The table entries of one code byte of 32 rows. */
AVX2 static inline __m256i look_up(const uint8_t *codes, const uint8_t *tables) {
    const __m256i nibble = _mm256_set1_epi8(15);
    __m256i bytes = _mm256_loadu_si256((const __m256i *)codes);
    __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)tables));
    __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)tables + 1));
    return _mm256_add_epi8(
        _mm256_shuffle_epi8(low, _mm256_and_si256(bytes, nibble)),
        _mm256_shuffle_epi8(high, _mm256_and_si256(_mm256_srli_epi16(bytes, 4), nibble)));
}

AVX2 void scan_avx2(const uint8_t *codes, const float *factors, const uint64_t *bitmap, int64_t blocks,
                    int64_t code_bytes, const uint8_t *tables, const scan_query *query, float *bounds,
                    float *block_max) {
    for (int64_t block = 0; block < blocks; block++) {
        block_max[block] = -INFINITY;
        if (!bitmap[block]) continue;
        const uint8_t *code = codes + block * code_bytes * BLOCK_ROWS;
        int64_t ahead = look_ahead(factors, bitmap, block, blocks, code_bytes);

        /* `both` adds byte pairs as 16-bit lanes; taking the odd bytes out later leaves the even. */
        __m256i both[2] = {{0}, {0}}, odd[2] = {{0}, {0}};
        for (int64_t j = 0; j < code_bytes; j += 2, code += 2 * BLOCK_ROWS) {
            __builtin_prefetch(code + ahead);
            __builtin_prefetch(code + ahead + BLOCK_ROWS);
            const uint8_t *table = tables + j * 2 * TABLE_BYTES;
            for (int half = 0; half < 2; half++) {
                __m256i four =
                    _mm256_add_epi8(look_up(code + 32 * half, table),
                                    look_up(code + BLOCK_ROWS + 32 * half, table + 2 * TABLE_BYTES));
                both[half] = _mm256_add_epi16(both[half], four);
                odd[half] = _mm256_add_epi16(odd[half], _mm256_srli_epi16(four, 8));
            }
        }
        uint16_t sums[BLOCK_ROWS];
        for (int half = 0; half < 2; half++) {
            __m256i even = _mm256_sub_epi16(both[half], _mm256_slli_epi16(odd[half], 8));
            _mm256_storeu_si256((__m256i *)sums + half, even);
            _mm256_storeu_si256((__m256i *)sums + 2 + half, odd[half]);
        }

        const float *scales = factors + block * 2 * BLOCK_ROWS, *offsets = scales + BLOCK_ROWS;
        const __m256 slope = _mm256_set1_ps(query->slope), intercept = _mm256_set1_ps(query->intercept);
        const __m256 centroid_dot = _mm256_set1_ps(query->centroid_dot);
        __m256 highest = _mm256_set1_ps(-INFINITY);
        for (int row = 0; row < BLOCK_ROWS; row += 8) {
            __m256i sum = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(sums + row)));
            __m256 bound = _mm256_fmadd_ps(_mm256_fmadd_ps(_mm256_cvtepi32_ps(sum), slope, intercept),
                                           _mm256_loadu_ps(scales + row),
                                           _mm256_add_ps(_mm256_loadu_ps(offsets + row), centroid_dot));
            _mm256_storeu_ps(bounds + block * BLOCK_ROWS + row, bound);
            highest = _mm256_max_ps(highest, bound);
        }
        __m128 four = _mm_max_ps(_mm256_castps256_ps128(highest), _mm256_extractf128_ps(highest, 1));
        __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
        block_max[block] = _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
    }
}
#endif
