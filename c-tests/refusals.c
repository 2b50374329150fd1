/* Requests that are refused: as probes, or for good. */
#include "cuda.h"
#include <glob.h>
#include <string.h>
#include <unistd.h>

NAMED static word largest_that_fits(void) {
  word block, bytes = 9000 * MIB;
  while (LINKED(cudaMalloc, &block, bytes) != 0) bytes = bytes / 10 * 9;
  return block;
}

NAMED static word hold(void) {
  word block;
  OK(cudaMalloc, &block, 3000 * MIB);
  return block;
}

NAMED static void ask_for_more(void) {
  word block;
  CHECK(LINKED(cudaMalloc, &block, 2000 * MIB) == 2);
}

NAMED static void ask_the_host(void) { CHECK(keep(malloc((size_t)1 << 50)) == NULL); }

/* Meets a save that is under way, or one that has just ended. */
static void wait_for(const char *pattern) {
  glob_t found;
  while (glob(pattern, 0, NULL, &found) != 0) continue;
  globfree(&found);
}

int main(int count, char **arguments) {
  CHECK(count >= 2);
  if (!strcmp(arguments[1], "probe")) return LINKED(cudaFree, largest_that_fits());
  word held = hold();
  if (count > 2) wait_for(arguments[2]);
  if (!strcmp(arguments[1], "host")) ask_the_host();
  else ask_for_more();
  if (!strcmp(arguments[1], "abort")) abort();
  if (!strcmp(arguments[1], "go-on")) sleep(3), fputs("went on\n", stderr);
  OK(cudaFree, held);
  if (!strcmp(arguments[1], "make-room")) {
    OK(cudaMalloc, &held, 2000 * MIB);
    OK(cudaFree, held);
  }
  return 0;
}
