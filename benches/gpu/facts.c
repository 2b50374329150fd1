/* Prints what the simulator assumes of a driver, one line for each: the name, a tab and the value. */
#include "../../c-tests/pool/common.h"
#include <dlfcn.h>

static void show(const char *name, word bytes) { printf("%s\t%.1f MiB\n", name, (double)bytes / MIB); }

static void show_nvml(void) {
  void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *ask = nvml ? dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2") : NULL;
  word device, figures[5] = {0x02000028};
  char bus[32];
  OK(cuDeviceGetPCIBusId, bus, sizeof bus, 0);
  if (ask && !CALL(dlsym(nvml, "nvmlInit_v2"), 0) && !CALL(dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2"), bus, &device) &&
      !CALL(ask, device, figures)) {
    show("the driver's reserve, by NVML", figures[2]);
    show("NVML's free bytes less CUDA's", figures[3] > free_bytes() ? figures[3] - free_bytes() : free_bytes() - figures[3]);
  }
}

int main(void) {
  enter_device(0);
  struct location_properties on_device = {.type = 1, .location_type = 1};
  word stream = new_stream(), before = free_bytes(), bytes, block, graph, runnable;
  take_plain(MIB + 1);
  show("a plain block of 1 MiB and a byte", before - free_bytes());
  OK(cuMemGetAllocationGranularity, &bytes, &on_device, 0);
  show("a page", bytes);
  take(1, stream);
  show("a pool's step", attribute(RESERVED));

  OK(cuStreamBeginCapture_v2, stream, 0);
  OK(cuMemFreeAsync, block = take(MIB, stream), stream);
  OK(cuStreamEndCapture, stream, &graph);
  OK(cuGraphInstantiateWithFlags, &runnable, graph, 0);
  OK(cuGraphUpload, runnable, stream);
  OK(cuDeviceGetGraphMemAttribute, 0, 2, &bytes);
  show("a graph of 1 MiB, once uploaded", bytes);
  OK(cuDeviceGraphMemTrim, 0);
  OK(cuDeviceGetGraphMemAttribute, 0, 2, &bytes);
  show("the same, trimmed at once", bytes);
  show_nvml();
  return 0;
}
