/* Passes blocks of one size through a large heap for 2 s, and prints how many it passed and kept.
   With `leak` it keeps some from halfway on, with `cache` it keeps the newest 800, and with `ends`
   it leaves half a MiB unfreed at each of four lines. */
#include "check.h"
#include <string.h>
#include <unistd.h>

#define BYTES (128 << 10)
#define STEPS 1600
#define EACH_STEP 40

static void *kept[STEPS];

NAMED static void pass(void) { free(keep(malloc(BYTES))); }
NAMED static void *hold(void) { return keep(malloc(BYTES)); }

#define FOUR(code) code code code code
#define LAST_BLOCKS(name) NAMED static void name(void) { FOUR(CHECK(keep(malloc(BYTES)));) }
LAST_BLOCKS(a) LAST_BLOCKS(b) LAST_BLOCKS(c) LAST_BLOCKS(d)

int main(int count, char **arguments) {
  CHECK(count == 2);
  void *table = keep(malloc(256 * MIB));
  int held = 0, leaks = !strcmp(arguments[1], "leak"), caches = !strcmp(arguments[1], "cache");
  for (int step = 0; step < STEPS; step++) {
    for (int at = 0; at < EACH_STEP; at++) pass();
    void *block = caches || (leaks && step >= STEPS / 2) ? hold() : NULL;
    if (held == STEPS / 2) free(kept[step % held]), kept[step % held] = block;
    else if (block) kept[held++] = block;
    usleep(1200);
  }
  if (!strcmp(arguments[1], "ends")) a(), b(), c(), d();
  printf("%d %d\n", STEPS * EACH_STEP, held);
  while (held) free(kept[--held]);
  free(table);
  return 0;
}
