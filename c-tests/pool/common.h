/* What the pool's programs share. They use only the driver, so they run on a real one too. */
#pragma once
#include "../cuda.h"
#include <pthread.h>
#include <string.h>

#define PAGE (2 * MIB)
#define NON_BLOCKING 1
#define OUT_OF_MEMORY 2
enum { THRESHOLD = 4, RESERVED, PEAK_RESERVED, USED, PEAK_USED };

static inline word enter_device(int device) {
  word context = 0;
  OK(cuInit, 0);
  OK(cuDevicePrimaryCtxRetain, &context, device);
  OK(cuCtxSetCurrent, context);
  return context;
}

static inline word new_stream(void) {
  word stream = 0;
  OK(cuStreamCreate, &stream, NON_BLOCKING);
  return stream;
}

static inline word default_pool(void) {
  word pool = 0;
  OK(cuDeviceGetDefaultMemPool, &pool, 0);
  return pool;
}

static inline word attribute(int number) {
  word value = 0;
  OK(cuMemPoolGetAttribute, default_pool(), number, &value);
  return value;
}

static inline void set_attribute(int number, word value) {
  OK(cuMemPoolSetAttribute, default_pool(), number, &value);
}

static inline word free_bytes(void) {
  word free, total;
  OK(cuMemGetInfo_v2, &free, &total);
  return free;
}

static inline word take(word bytes, word stream) {
  word block = 0;
  OK(cuMemAllocAsync, &block, bytes, stream);
  return block;
}

static inline word take_plain(word bytes) {
  word block = 0;
  OK(cuMemAlloc_v2, &block, bytes);
  return block;
}

/* The words that carry a block's stamp: its first, its last, and one in each page. */
#define EACH_STAMP(at, block, bytes) \
  for (word last = (block) + ((bytes) - 4) / 4 * 4, at = (block); at <= last; \
       at = at < last && at + PAGE > last ? last : at + PAGE)

static inline void stamp(word block, word bytes, uint32_t value, word stream) {
  EACH_STAMP(at, block, bytes) OK(cuMemsetD32Async, at, value, 1, stream);
}

static inline void check_stamp(word block, word bytes, uint32_t value, word stream) {
  EACH_STAMP(at, block, bytes) {
    uint32_t found = ~value;
    OK(cuMemcpyDtoHAsync_v2, &found, at, 4, stream);
    CHECK(found == value);
  }
}

static inline word next_random(word *state) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return *state >> 33;
}

/* From 4 KiB to `most`, and about as likely to be in one octave as in another. */
static inline word random_size(word *state, word most) {
  int octaves = 64 - __builtin_clzl(most / 4096);
  word least = (word)4096 << next_random(state) % octaves, bytes = least + next_random(state) % least;
  return bytes < most ? bytes : most;
}
