/* Leaks device memory from a signal handler, whose frame no rule of one word describes. */
#include "cuda.h"
#include <signal.h>

static void leak(int number) {
  word block;
  OK(cudaMalloc, &block, number * MIB);
}

NAMED static void outside_the_handler(void) {
  CHECK(raise(SIGUSR1) == 0);
}

int main(void) {
  signal(SIGUSR1, leak);
  outside_the_handler();
  return 0;
}
