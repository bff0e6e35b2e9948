#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this code needs a little-endian CPU"
#endif

/* Small helpers must vanish even under -Os and -ffreestanding, and inner loops need every register to themselves. */
#ifdef __GNUC__
#define PLANISH_INLINE static inline __attribute__((always_inline, unused))
#define PLANISH_APART static __attribute__((noinline))
#define PLANISH_COPY __builtin_memcpy
#define PLANISH_ALIGNED __builtin_assume_aligned
#else
#define PLANISH_INLINE static inline
#define PLANISH_APART static
#define PLANISH_COPY memcpy
#define PLANISH_ALIGNED(pointer, bytes) (pointer)
#endif

/* A short loop whose count is known is written out, so that its values stay in registers. */
#if defined(__clang__) && defined(__OPTIMIZE__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define PLANISH_UNROLLED _Pragma("clang loop unroll(full)")
#elif defined(__GNUC__) && __GNUC__ >= 8 && defined(__OPTIMIZE__)
#define PLANISH_UNROLLED _Pragma("GCC unroll 16")
#else
#define PLANISH_UNROLLED
#endif

/* Keeps a value in its register here. The compiler would otherwise load far ahead, and run out of registers. */
#if defined(__GNUC__) && (defined(__arm__) || defined(__riscv))
#define PLANISH_PIN(value) __asm__ volatile("" : "+r"(value))
#else
#define PLANISH_PIN(value) (void)(value)
#endif
