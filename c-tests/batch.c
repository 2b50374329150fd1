/* Takes argv[1] times 3 MiB of the device, and exits with 3 if that is refused. With a second
 * argument it starts a child that leaves its group, writes both ids there, and never ends. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda.h"

int main(int count, char **arguments) {
  word block;
  if (count > 2 && fork() == 0) setsid();
  if (LINKED(cudaMalloc, &block, atol(arguments[1]) * 3 * MIB) != 0) return 3;
  if (count <= 2) return 0;
  FILE *ids = fopen(arguments[2], "a");
  fprintf(ids, "%d\n", getpid());
  fclose(ids);
  for (;;) pause();
}
