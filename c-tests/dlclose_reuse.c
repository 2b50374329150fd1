/* Loads, runs and unloads libraries in turn, so that they take each other's addresses. */
#include "check.h"
#include <dlfcn.h>

int main(int count, char **arguments) {
  for (int index = 1; index < count; index++) {
    void *library = dlopen(arguments[index], RTLD_NOW | RTLD_GLOBAL);
    CHECK(library);
    ((void (*)(void))dlsym(library, "run"))();
    CHECK(dlclose(library) == 0 && !dlopen(arguments[index], RTLD_NOW | RTLD_NOLOAD));
  }
  return 0;
}
