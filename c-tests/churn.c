/* Passes blocks of one size through a large heap for 2 s, and prints how many it passed and kept.
   With `leak` it keeps some from halfway on, and with `cache` it keeps the newest 800. The other
   ways are what it does afterwards. */
#include "check.h"
#include <string.h>
#include <unistd.h>

#define BYTES (128 << 10)
#define STEPS 1600
#define EACH_STEP 40

static void *kept[STEPS];
static const char *way;

static int is(const char *name) { return !strcmp(way, name); }

NAMED static void pass(void) { free(keep(malloc(BYTES))); }
NAMED static void *hold(void) { return keep(malloc(BYTES)); }

#define FOUR(code) code code code code
#define HALF_A_MIB(name) NAMED static void name(void) { FOUR(CHECK(keep(malloc(BYTES)));) }
HALF_A_MIB(a) HALF_A_MIB(b) HALF_A_MIB(c) HALF_A_MIB(d)

int main(int count, char **arguments) {
  CHECK(count == 2);
  way = arguments[1];
  void *table = keep(malloc(256 * MIB));
  int held = 0;
  for (int step = 0; step < STEPS; step++) {
    for (int at = 0; at < EACH_STEP; at++) pass();
    void *block = is("cache") || (is("leak") && step >= STEPS / 2) ? hold() : NULL;
    if (held == STEPS / 2) free(kept[step % held]), kept[step % held] = block;
    else if (block) kept[held++] = block;
    usleep(1200);
  }
  if (is("leave-little")) a(), b(), c(), d();
  if (is("refusal")) CHECK(!keep(malloc((size_t)1 << 50)));
  if (is("rest")) sleep(2);
  if (is("refusal") || is("rest"))
    while (held < 10) kept[held++] = hold();
  printf("%d %d\n", STEPS * EACH_STEP, held);
  while (held) free(kept[--held]);
  free(table);
  return 0;
}
