/* Makes the driver fill its own heap in one burst, as loading a kernel does, and runs the compiler
   that the argument names. */
#include "cuda.h"

int main(int count, char **arguments) {
  word event, block;
  OK(cudaMalloc, &block, 4);
  /* An event that follows some work takes a block of the simulator's heap. */
  OK(cuMemsetD32Async, block, 0, 1, 0);
  OK(cudaFree, block);
  for (int round = 0; round < 200000; round++) {
    OK(cuEventCreate, &event, 0);
    OK(cuEventRecord, event, 0);
  }
  CHECK(count == 2 && system(arguments[1]) == 0);
  return 0;
}
