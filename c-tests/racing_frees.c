/* Threads free each other's blocks while the same addresses are being given out again. */
#include "cuda.h"
#include <pthread.h>

static _Atomic word device_slot;
static void *_Atomic host_slot;

static void *swap_blocks(void *unused) {
  for (int round = 0; round < 5000; round++) {
    word block;
    OK(cudaMalloc, &block, 4096);
    OK(cudaFree, __atomic_exchange_n(&device_slot, block, __ATOMIC_SEQ_CST));
    free(__atomic_exchange_n(&host_slot, realloc(keep(malloc(300)), 200000), __ATOMIC_SEQ_CST));
  }
  return unused;
}

int main(void) {
  pthread_t threads[8];
  for (int index = 0; index < 8; index++) CHECK(pthread_create(&threads[index], NULL, swap_blocks, NULL) == 0);
  for (int index = 0; index < 8; index++) CHECK(pthread_join(threads[index], NULL) == 0);
  return 0;
}
