/* More threads than there are buffers free each other's blocks, while the service thread runs. */
#include "check.h"
#include <pthread.h>

#define THREADS 80

static void *_Atomic slot;

NAMED static void *swap_blocks(void *unused) {
  for (int round = 0; round < 2000; round++) free(__atomic_exchange_n(&slot, keep(malloc(300)), __ATOMIC_SEQ_CST));
  return unused;
}

int main(void) {
  pthread_t threads[THREADS];
  void *large = keep(malloc(16 * MIB));
  for (int index = 0; index < THREADS; index++) CHECK(pthread_create(&threads[index], NULL, swap_blocks, NULL) == 0);
  for (int index = 0; index < THREADS; index++) CHECK(pthread_join(threads[index], NULL) == 0);
  free(large);
  return 0;
}
