/* Leaks a known size through each driver allocator, reached by the route in argv[1]. */
#include "cuda.h"
#include <dlfcn.h>
#include <string.h>

static const char *route;

static void *find(const char *name, void *linked) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = NULL;
  char spelling[64];
  int outcome, per_thread = strstr(route, "ptsz") != NULL;
  if (!strcmp(route, "export")) return linked;
  if (!strcmp(route, "default")) return dlsym(RTLD_DEFAULT, name);
  if (strstr(route, "dlsym")) {
    snprintf(spelling, sizeof spelling, "%s%s", name, per_thread && strstr(name, "Async") ? "_ptsz" : "");
    return dlsym(driver, spelling);
  }
  /* As NVIDIA's runtime does, ask cuGetProcAddress for itself first. */
  int version = strstr(route, "v1") ? 11080 : 12090;
  void *get = dlsym(driver, version < 12000 ? "cuGetProcAddress" : "cuGetProcAddress_v2");
  CALL(get, "", &found, version, 0, &outcome);
  CHECK(!found && CALL(get, "cuGetProcAddress", &get, version, 0, &outcome) == 0);
  snprintf(spelling, sizeof spelling, "%.*s", (int)strcspn(name, "_"), name);
  CHECK(CALL(get, spelling, &found, version, per_thread ? 2 : 0, &outcome) == 0);
  return found;
}

#define DRIVER(name, ...)                          \
  ({                                               \
    extern int name(word, word, word, word, word); \
    CHECK(CALL(find(#name, name), __VA_ARGS__) == 0); \
  })

#define ROUTE(function, release, allocate, ...) \
  NAMED static void function(void) {            \
    word block;                                 \
    DRIVER(allocate, &block, __VA_ARGS__);      \
    DRIVER(release, block);                     \
    DRIVER(allocate, &block, __VA_ARGS__);      \
  }

static word pool, pitch;
static struct location_properties second_device = {1, 0, 1, 1, {0}};
static struct flat_array flat = {100, 10, FLOAT_FORMAT, 2};
static struct deep_array deep = {16, 16, 4, FLOAT_FORMAT, 1, 0};

ROUTE(plain, cuMemFree_v2, cuMemAlloc_v2, 1001)
ROUTE(managed, cuMemFree_v2, cuMemAllocManaged, 1002, 1)
ROUTE(pitched, cuMemFree_v2, cuMemAllocPitch_v2, &pitch, 600, 3, 4)
ROUTE(host, cuMemFreeHost, cuMemAllocHost_v2, 1003)
ROUTE(host_with_flags, cuMemFreeHost, cuMemHostAlloc, 1004, 0)
ROUTE(async, cuMemFreeAsync, cuMemAllocAsync, 1005, 0)
ROUTE(from_pool, cuMemFree_v2, cuMemAllocFromPoolAsync, 1006, pool, 0)
ROUTE(array, cuArrayDestroy, cuArrayCreate_v2, &flat)
ROUTE(array_3d, cuArrayDestroy, cuArray3DCreate_v2, &deep)
ROUTE(mipmapped, cuMipmappedArrayDestroy, cuMipmappedArrayCreate, &deep, 2)
ROUTE(physical, cuMemRelease, cuMemCreate, 2 * MIB, &second_device)

NAMED static void registered(void) {
  static char buffer[1007];
  DRIVER(cuMemHostRegister_v2, buffer, sizeof buffer);
  DRIVER(cuMemHostUnregister, buffer);
  DRIVER(cuMemHostRegister_v2, buffer, sizeof buffer);
}

int main(int count, char **arguments) {
  word context;
  route = arguments[count - 1];
  DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
  OK(cuCtxSetCurrent, context);
  OK(cuMemPoolCreate, &pool, &second_device);
  void (*const leaks[])(void) = {plain, managed, pitched,  host,      host_with_flags, async,
                                 array, array_3d, mipmapped, from_pool, physical,        registered};
  for (size_t index = 0; index < sizeof leaks / sizeof *leaks; index++) leaks[index]();
  return 0;
}
