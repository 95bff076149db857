#include <stddef.h>
#include <string.h>

#include "scan.h"

scan_function *ragward_scan(const char *name) {
#if defined(__x86_64__)
    /* These built-ins also check that the operating system saves the wide registers. */
    if (!strcmp(name, "avx512") && __builtin_cpu_supports("avx512bw")) return scan_avx512;
    if (!strcmp(name, "avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return scan_avx2;
#elif defined(__aarch64__)
    if (!strcmp(name, "neon")) return scan_neon;
#endif
    (void)name;
    return NULL;
}
