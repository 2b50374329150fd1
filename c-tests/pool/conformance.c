/* What CUDA promises of its allocators. It holds with the pool off, on and all. */
#include "common.h"

#define BYTES (16 * MIB)
#define PER_THREAD_STREAM 2
#define RELAXED 2

static word context, first, second;

static int is_set(const char *name, const char *value) {
  return getenv(name) && !strcmp(getenv(name), value);
}

/* Keeps a real stream busy with a block for long enough that an early reuse would show. */
static void scribble(word block, word stream) {
  for (int round = 0; round < 20; round++) OK(cuMemsetD32Async, block, 0xbad, BYTES / 4, stream);
}

/* Takes enough to be given whatever was freed, and checks that nothing else writes there. */
static void reuse_on(word stream) {
  word blocks[8];
  for (int at = 0; at < 8; at++) stamp(blocks[at] = take(BYTES, stream), BYTES, at, stream);
  OK(cuCtxSynchronize, 0);
  for (int at = 0; at < 8; at++) check_stamp(blocks[at], BYTES, at, stream);
  for (int at = 0; at < 8; at++) OK(cuMemFreeAsync, blocks[at], stream);
  OK(cuCtxSynchronize, 0);
  OK(cuMemPoolTrimTo, default_pool(), 0);
}

static void sizes(void) {
  word block = 1, sizes[] = {1, 511, 513, MIB - 1, MIB + 1};
  CHECK(LINKED(cuMemAlloc_v2, &block, 0) == 1);
  OK(cuMemAllocAsync, &block, 0, first);
  CHECK(LINKED(cuMemAlloc_v2, &block, (word)1 << 42) == OUT_OF_MEMORY);
  CHECK(LINKED(cuMemAllocAsync, &block, (word)1 << 42, first) == OUT_OF_MEMORY);
  for (int at = 0; at < 5; at++) {
    word ordered = take(sizes[at], first), plain = take_plain(sizes[at]);
    CHECK(ordered % 512 == 0 && plain % 512 == 0 && ordered != plain);
    /* Either free takes either kind. */
    OK(cuStreamSynchronize, first);
    OK(cuMemFree_v2, ordered);
    OK(cuMemFreeAsync, plain, first);
  }
  OK(cuMemFree_v2, 0);
}

static void a_plain_free_waits(void) {
  word block = take_plain(BYTES);
  scribble(block, first);
  OK(cuMemFree_v2, block);
  block = take_plain(BYTES);
  stamp(block, BYTES, 7, second);
  OK(cuCtxSynchronize, 0);
  check_stamp(block, BYTES, 7, second);
  OK(cuMemFree_v2, block);
}

static void free_while_busy(word stream) {
  word block = take(BYTES, stream);
  scribble(block, stream);
  OK(cuMemFreeAsync, block, stream);
}

static void another_stream_waits(void) {
  free_while_busy(first);
  reuse_on(second);
}

static void a_reused_handle_is_another_stream(void) {
  word stream = new_stream();
  free_while_busy(stream);
  OK(cuStreamDestroy_v2, stream);
  reuse_on(stream = new_stream());
  OK(cuStreamDestroy_v2, stream);
}

static void *free_on_own_stream(void *unused) {
  word block = 0;
  OK(cuCtxSetCurrent, context);
  OK(cuMemAllocAsync_ptsz, &block, BYTES, 0);
  scribble(block, PER_THREAD_STREAM);
  OK(cuMemFreeAsync_ptsz, block, 0);
  return unused;
}

static void *reuse_on_own_stream(void *unused) {
  OK(cuCtxSetCurrent, context);
  reuse_on(PER_THREAD_STREAM);
  return unused;
}

static void in_thread(void *(*work)(void *), word argument) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, work, (void *)argument) && !pthread_join(thread, NULL));
}

static void each_thread_has_its_own_stream(void) {
  in_thread(free_on_own_stream, 0);
  in_thread(reuse_on_own_stream, 0);
}

static void *free_on_first(void *block) {
  OK(cuMemFreeAsync, block, first);
  return NULL;
}

static void a_free_needs_no_context(void) {
  word block = take(BYTES, first);
  scribble(block, first);
  in_thread(free_on_first, block);
  reuse_on(second);
}

static void capture(void) {
  word graph = 0, event = 0, passing = new_stream(), block = take(MIB, second);
  int mode = RELAXED;
  OK(cuEventCreate, &event, 0);
  OK(cuStreamSynchronize, second);
  free_while_busy(first);
  OK(cuStreamBeginCapture_v2, first, 0);
  OK(cuMemFreeAsync, take(BYTES, first), first);
  /* A stream joins the capture and goes, as a library's own does. */
  OK(cuEventRecord, event, first);
  OK(cuStreamWaitEvent, passing, event, 0);
  OK(cuEventRecord, event, passing);
  OK(cuStreamWaitEvent, first, event, 0);
  OK(cuStreamDestroy_v2, passing);
  OK(cuThreadExchangeStreamCaptureMode, &mode);
  OK(cuMemFree_v2, block);
  OK(cuMemFreeAsync, take(8 * BYTES, second), second);
  OK(cuThreadExchangeStreamCaptureMode, &mode);
  OK(cuStreamEndCapture, first, &graph);
  OK(cuGraphDestroy, graph);

  OK(cuMemFree_v2, take_plain(BYTES));
  OK(cuStreamBeginCapture_v2, first, 0);
  CHECK(LINKED(cuMemAlloc_v2, &block, MIB) != 0);
  CHECK(LINKED(cuStreamEndCapture, first, &graph) != 0);
  a_plain_free_waits();
}

static void pointers(void) {
  word handle[8], start, bytes, pool, blocks[] = {take_plain(MIB), take_plain(5 * MIB), take(5 * MIB, first)};
  OK(cuStreamSynchronize, first);
  for (int at = 1; at < 3; at++) {
    int kinds[] = {11, 12};
    word *places[] = {&start, &bytes};
    OK(cuMemGetAddressRange_v2, &start, &bytes, blocks[at] + 3 * MIB);
    CHECK(start == blocks[at] && bytes == 5 * MIB);
    start = bytes = 0;
    OK(cuPointerGetAttributes, 2, kinds, places, blocks[at] + 3 * MIB);
    CHECK(start == blocks[at] && bytes == 5 * MIB);
  }
  OK(cuPointerGetAttribute, &pool, 17, blocks[2]);
  CHECK(pool == default_pool());
  int maps_pages = 0;
  OK(cuDeviceGetAttribute, &maps_pages, 102, 0);
  CHECK((LINKED(cuMemRetainAllocationHandle, handle, blocks[1]) == 0) == (maps_pages && is_set("GPUMEM_POOL", "all")));
  CHECK(LINKED(cuIpcGetMemHandle, handle, blocks[2]) != 0);
  CHECK((LINKED(cuIpcGetMemHandle, handle, blocks[1]) != 0) == is_set("GPUMEM_POOL", "all"));
  for (int at = 0; at < 3; at++) OK(cuMemFree_v2, blocks[at]);
}

static void attributes(void) {
  OK(cuCtxSynchronize, 0);
  CHECK(attribute(THRESHOLD) == 0 && attribute(USED) == 0 && attribute(RESERVED) == 0);
  set_attribute(PEAK_RESERVED, 0);
  set_attribute(PEAK_USED, 0);
  word before = free_bytes(), block = take(128 * MIB, first);
  CHECK(attribute(USED) == 128 * MIB && attribute(RESERVED) >= 128 * MIB);
  OK(cuMemFreeAsync, block, first);
  OK(cuStreamSynchronize, first);
  CHECK(attribute(USED) == 0 && attribute(RESERVED) == 0 && free_bytes() + 16 * MIB > before);
  CHECK(attribute(PEAK_USED) == 128 * MIB && attribute(PEAK_RESERVED) >= 128 * MIB);

  set_attribute(THRESHOLD, -1);
  OK(cuMemFreeAsync, take(128 * MIB, first), first);
  OK(cuStreamSynchronize, first);
  OK(cuMemPoolTrimTo, default_pool(), 64 * MIB);
  CHECK(attribute(RESERVED) >= 64 * MIB);
  OK(cuMemPoolTrimTo, default_pool(), 0);
  CHECK(attribute(RESERVED) == 0);
  set_attribute(THRESHOLD, 0);
}

static void a_programs_own_pool(void) {
  struct location_properties properties = {.type = 1, .location_type = 1};
  word pool = 0, used = 0;
  OK(cuMemPoolCreate, &pool, &properties);
  OK(cuDeviceSetMemPool, 0, pool);
  word block = take(BYTES, first);
  OK(cuMemPoolGetAttribute, pool, USED, &used);
  CHECK(used == BYTES && attribute(USED) == 0);
  OK(cuMemFreeAsync, block, first);
  OK(cuStreamSynchronize, first);
  OK(cuDeviceSetMemPool, 0, default_pool());
  OK(cuMemPoolDestroy, pool);
}

static void a_context_takes_only_its_plain_blocks(void) {
  word other = 0, before = free_bytes();
  OK(cuCtxCreate_v2, &other, 0, 0);
  word stream = new_stream(), ordered = take(BYTES, stream);
  take_plain(256 * MIB);
  free_while_busy(stream);
  stamp(ordered, BYTES, 9, stream);
  OK(cuStreamSynchronize, stream);
  OK(cuCtxDestroy_v2, other);
  OK(cuCtxSetCurrent, context);
  reuse_on(first);
  check_stamp(ordered, BYTES, 9, first);
  OK(cuMemFree_v2, ordered);
  OK(cuCtxSynchronize, 0);
  CHECK(free_bytes() + 64 * MIB > before);
}

static void peers(void) {
  int devices = 0, can = 0, access[] = {1, 1, 3};
  OK(cuDeviceGetCount, &devices);
  if (devices < 2 || LINKED(cuDeviceCanAccessPeer, &can, 1, 0) || !can) {
    puts("  no peer to try it with");
    return;
  }
  word blocks[4] = {take_plain(BYTES)};
  enter_device(1);
  word stream = new_stream();
  OK(cuCtxEnablePeerAccess, context, 0);
  OK(cuCtxSetCurrent, context);
  OK(cuMemPoolSetAccess, default_pool(), access, 1);
  blocks[1] = take_plain(BYTES), blocks[2] = take(BYTES, first), blocks[3] = take(4096, first);
  OK(cuStreamSynchronize, first);
  for (int at = 0; at < 4; at++) {
    stamp(blocks[at], 4096, at, stream);
    OK(cuStreamSynchronize, stream);
    check_stamp(blocks[at], 4096, at, first);
    OK(cuMemFreeAsync, blocks[at], stream);
  }
  reuse_on(first);
}

#define RUN(check) (puts(#check), fflush(stdout), check())

int main(void) {
  context = enter_device(0), first = new_stream(), second = new_stream();
  RUN(attributes);
  RUN(a_programs_own_pool);
  RUN(sizes);
  RUN(a_plain_free_waits);
  RUN(another_stream_waits);
  RUN(a_reused_handle_is_another_stream);
  RUN(each_thread_has_its_own_stream);
  RUN(a_free_needs_no_context);
  RUN(capture);
  RUN(pointers);
  /* NVIDIA's pool goes on counting something that the checks above have freed. */
  if (is_set("GPUMEM_POOL", "on") || is_set("GPUMEM_POOL", "all")) RUN(attributes);
  RUN(a_context_takes_only_its_plain_blocks);
  RUN(peers);
  puts("passed");
  return 0;
}
