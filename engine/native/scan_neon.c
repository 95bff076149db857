#include "scan.h"

#if defined(__aarch64__)
#include <arm_neon.h>

/* The table entries of one code byte of 16 rows. */
static inline uint8x16_t look_up(const uint8_t *codes, const uint8_t *tables) {
    uint8x16_t bytes = vld1q_u8(codes);
    return vaddq_u8(vqtbl1q_u8(vld1q_u8(tables), vandq_u8(bytes, vdupq_n_u8(15))),
                    vqtbl1q_u8(vld1q_u8(tables + TABLE_BYTES), vshrq_n_u8(bytes, 4)));
}

void scan_neon(const uint8_t *codes, const float *factors, const uint64_t *bitmap, int64_t blocks,
               int64_t code_bytes, const uint8_t *tables, const scan_query *query, float *bounds,
               float *block_max) {
    for (int64_t block = 0; block < blocks; block++) {
        block_max[block] = -INFINITY;
        if (!bitmap[block]) continue;
        const uint8_t *code = codes + block * code_bytes * BLOCK_ROWS;
        int64_t ahead = look_ahead(factors, bitmap, block, blocks, code_bytes);

        /* `both` adds byte pairs as 16-bit lanes; taking the odd bytes out later leaves the even. */
        uint16x8_t both[4] = {{0}}, odd[4] = {{0}};
        for (int64_t j = 0; j < code_bytes; j += 2, code += 2 * BLOCK_ROWS) {
            __builtin_prefetch(code + ahead);
            __builtin_prefetch(code + ahead + BLOCK_ROWS);
            const uint8_t *table = tables + j * 2 * TABLE_BYTES;
            for (int quarter = 0; quarter < 4; quarter++) {
                uint16x8_t four = vreinterpretq_u16_u8(
                    vaddq_u8(look_up(code + 16 * quarter, table),
                             look_up(code + BLOCK_ROWS + 16 * quarter, table + 2 * TABLE_BYTES)));
                both[quarter] = vaddq_u16(both[quarter], four);
                odd[quarter] = vsraq_n_u16(odd[quarter], four, 8);
            }
        }
        uint16_t sums[BLOCK_ROWS];
        for (int quarter = 0; quarter < 4; quarter++) {
            vst1q_u16(sums + 8 * quarter, vsubq_u16(both[quarter], vshlq_n_u16(odd[quarter], 8)));
            vst1q_u16(sums + 32 + 8 * quarter, odd[quarter]);
        }

        const float *scales = factors + block * 2 * BLOCK_ROWS, *offsets = scales + BLOCK_ROWS;
        const float32x4_t slope = vdupq_n_f32(query->slope), intercept = vdupq_n_f32(query->intercept);
        const float32x4_t centroid_dot = vdupq_n_f32(query->centroid_dot);
        float32x4_t highest = vdupq_n_f32(-INFINITY);
        for (int row = 0; row < BLOCK_ROWS; row += 4) {
            float32x4_t sum = vcvtq_f32_u32(vmovl_u16(vld1_u16(sums + row)));
            float32x4_t bound = vfmaq_f32(vaddq_f32(vld1q_f32(offsets + row), centroid_dot),
                                          vfmaq_f32(intercept, sum, slope), vld1q_f32(scales + row));
            vst1q_f32(bounds + block * BLOCK_ROWS + row, bound);
            highest = vmaxq_f32(highest, bound);
        }
        block_max[block] = vmaxvq_f32(highest);
    }
}
#endif
