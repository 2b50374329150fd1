/* Leaks blocks of very different sizes amid churn, in a rhythm that would fool a fixed stride. */
#include "check.h"

#define LEAK(name, bytes) \
  NAMED static void name(void) { CHECK(keep(malloc(bytes))); }

LEAK(tiny, 48)
LEAK(small, 4096)
LEAK(medium, 100000)
LEAK(large, MIB)

int main(void) {
  for (int round = 0; round < 400000; round++) {
    free(keep(malloc(1024 - 48)));
    tiny();
    if (round % 32 == 0) small();
    if (round % 512 == 0) medium();
    if (round % 4000 == 0) large();
  }
  return 0;
}
