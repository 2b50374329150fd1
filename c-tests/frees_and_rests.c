/* Twice frees a heap that glibc cannot shrink, and rests until its pages have been given back.
   The first trim costs far more than the program's little work can pay for. */
#include "check.h"
#include <string.h>
#include <unistd.h>

#define BLOCKS 10000
#define BLOCK_BYTES 16000

static size_t resident_bytes(void) {
  size_t pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%*u %zu", &pages) == 1);
  fclose(file);
  return pages * 4096;
}

int main(void) {
  static void *blocks[BLOCKS + 1];
  for (int round = 0; round < 2; round++) {
    for (int index = 0; index <= BLOCKS; index++) {
      CHECK(blocks[index] = malloc(BLOCK_BYTES));
      memset(keep(blocks[index]), 1, BLOCK_BYTES);
    }
    /* The last block stays, and pins the top of the heap. */
    for (int index = 0; index < BLOCKS; index++) free(blocks[index]);
    for (int waits = 0; resident_bytes() > 50 * MIB; waits++) {
      CHECK(waits < 100);
      usleep(100000);
    }
  }
  return 0;
}
