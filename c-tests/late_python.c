/* Loads the libpython in argv[1] long after start-up, as R's reticulate does, and runs argv[2]. */
#include "check.h"
#include <dlfcn.h>

int main(int count, char **arguments) {
  CHECK(count == 3);
  free(keep(malloc(MIB)));
  void *python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
  CHECK(python);
  ((void (*)(void))dlsym(python, "Py_Initialize"))();
  CHECK(((int (*)(FILE *, const char *, int, void *))dlsym(python, "PyRun_SimpleFileExFlags"))(
            fopen(arguments[2], "r"), arguments[2], 1, NULL) == 0);
  ((void (*)(void))dlsym(python, "Py_Finalize"))();
  dlclose(python);
  free(keep(malloc(MIB)));
  return 0;
}
