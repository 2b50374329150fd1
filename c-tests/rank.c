/* Does the same work in every rank, and leaks as many MiB as its argument says. */
#include "check.h"

NAMED static void forget(void) { keep(malloc(MIB)); }

int main(int count, char **arguments) {
  CHECK(count == 2);
  for (int leaked = 0; leaked < atoi(arguments[1]); leaked++) forget();
  for (int step = 0; step < 100; step++) free(keep(malloc(20 * MIB)));
  return 0;
}
