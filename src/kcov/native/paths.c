#include "vector.h"

extern const kcov_routines kcov_portable_f32, kcov_portable_f64;
extern const kcov_routines kcov_avx2_f32, kcov_avx2_f64, kcov_avx512_f32, kcov_avx512_f64;

const kcov_routines *kcov_path(int path, size_t itemsize)
{
    int single = itemsize == sizeof(float);
#ifdef KCOV_EMULATE_AVX512
    if (path == KCOV_AVX512)
        return single ? &kcov_avx512_f32 : &kcov_avx512_f64;
#endif
#ifdef KCOV_X86
    if (path == KCOV_AVX512 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return single ? &kcov_avx512_f32 : &kcov_avx512_f64;
    if (path == KCOV_AVX2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return single ? &kcov_avx2_f32 : &kcov_avx2_f64;
#endif
    if (path == KCOV_PORTABLE)
        return single ? &kcov_portable_f32 : &kcov_portable_f64;
    return NULL;
}
