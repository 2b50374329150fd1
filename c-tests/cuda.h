/* The little of CUDA that the tests need. Every handle and address is a 64-bit word. */
#pragma once
#include "check.h"
#include <stdint.h>

typedef uint64_t word;
typedef int (*cuda_function)(word, word, word, word, word);
struct location_properties { int type, handle_types, location_type, device; word rest[12]; };
struct flat_array { word width, height; int format, channels; };
struct deep_array { word width, height, depth; int format, channels, flags; };

#define FLOAT_FORMAT 0x20
#define CALL_WITH(function, a, b, c, d, e, ...) \
  ((cuda_function)(function))((word)(a), (word)(b), (word)(c), (word)(d), (word)(e))
#define CALL(...) CALL_WITH(__VA_ARGS__, 0, 0, 0, 0, 0)

/* Calls a function that the program is linked to. */
#define LINKED(name, ...)                                    \
  ({                                                         \
    extern int name(word, word, word, word, word);           \
    CALL(name, __VA_ARGS__);                                 \
  })
#define OK(...) CHECK(LINKED(__VA_ARGS__) == 0)
