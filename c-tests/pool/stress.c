/* Threads allocate, stamp, hand over and free at random on several streams. Usage: stress SEED.
   An allocation may be refused, and a free that fails is repeated. Nothing else may go wrong. */
#include "common.h"

#define THREADS 4
#define SLOTS 24
#define STEPS 1200

static struct slot {
  pthread_mutex_t lock;
  word block, bytes, stream;
  uint32_t value, is_ordered;
} slots[SLOTS];
static word context, streams[3];
static _Atomic word served;

static void release(struct slot *slot, word *random) {
  word way = next_random(random) % 8, stream = way < 6 ? slot->stream : streams[way - 6];
  /* Reading a stamp waits for its stream, so most blocks are freed with work still pending. */
  if (way >= 4) check_stamp(slot->block, slot->bytes, slot->value, slot->stream);
  stamp(slot->block, slot->bytes, 0xdead, stream);
  /* A plain free waits only for a plain block. */
  if (way == 5 && slot->is_ordered) while (LINKED(cuStreamSynchronize, stream) != 0) {}
  if (way == 5) LINKED(cuMemFree_v2, slot->block);
  else while (LINKED(cuMemFreeAsync, slot->block, stream) != 0) {}
  slot->block = 0;
}

static void *work(void *seed) {
  word random = (word)seed;
  OK(cuCtxSetCurrent, context);
  for (int step = 0; step < STEPS; step++) {
    struct slot *slot = &slots[next_random(&random) % SLOTS];
    pthread_mutex_lock(&slot->lock);
    if (slot->block) release(slot, &random);
    slot->bytes = random_size(&random, 24 * MIB), slot->value = next_random(&random);
    slot->stream = streams[next_random(&random) % 3];
    slot->is_ordered = next_random(&random) % 6;
    int failed = slot->is_ordered ? LINKED(cuMemAllocAsync, &slot->block, slot->bytes, slot->stream)
                                  : LINKED(cuMemAlloc_v2, &slot->block, slot->bytes);
    if (failed) slot->block = 0;
    else stamp(slot->block, slot->bytes, slot->value, slot->stream), served++;
    pthread_mutex_unlock(&slot->lock);
    if (step % 200 == 0) OK(cuMemPoolTrimTo, default_pool(), 0);
  }
  return NULL;
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  word random = atol(arguments[1]);
  pthread_t threads[THREADS];
  context = enter_device(0);
  for (int at = 0; at < 3; at++) streams[at] = new_stream();
  for (int at = 0; at < THREADS; at++) CHECK(!pthread_create(&threads[at], NULL, work, (void *)next_random(&random)));
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
  for (int at = 0; at < SLOTS; at++)
    if (slots[at].block) release(&slots[at], &random);
  /* A plain allocation that cannot succeed makes the pool give back all that it can. */
  for (int attempt = 0; attempt < 20; attempt++) {
    word block;
    LINKED(cuCtxSynchronize, 0);
    LINKED(cuMemAllocPitch_v2, &block, &random, MIB, MIB, 4);
  }
  printf("%lu %lu %lu\n", served, attribute(USED) + attribute(RESERVED), free_bytes());
  return 0;
}
