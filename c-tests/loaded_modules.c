/* Modules take device memory that no allocation call shows. */
#include "cuda.h"
#include <unistd.h>

int main(void) {
  word context, module;
  OK(cuInit, 0);
  OK(cuDevicePrimaryCtxRetain, &context, 0);
  OK(cuCtxSetCurrent, context);
  for (int count = 0; count < 50; count++) {
    OK(cuModuleLoadData, &module, "");
    usleep(60000);
  }
  return 0;
}
