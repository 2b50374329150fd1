/* Reads each device's memory as nvidia-smi does, through dlsym, and prints total and used MiB. */
#include "cuda.h"
#include <dlfcn.h>

int main(int count, char **arguments) {
  void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  CHECK(count == 2 && nvml != NULL && CALL(dlsym(nvml, "nvmlInit_v2"), 0) == 0);
  for (int index = 0; index < atoi(arguments[1]); index++) {
    word device, first[3], second[5] = {0x02000028};
    CHECK(CALL(dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2"), index, &device) == 0);
    CHECK(CALL(dlsym(nvml, "nvmlDeviceGetMemoryInfo"), device, first) == 0);
    CHECK(CALL(dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2"), device, second) == 0);
    CHECK(first[0] == second[1] && first[1] == second[3] && first[2] == second[4]);
    CHECK(first[0] == first[1] + first[2]);
    printf("%lu %lu\n", first[0] / MIB, first[2] / MIB);
  }
  return 0;
}
