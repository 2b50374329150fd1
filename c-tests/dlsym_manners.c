/* With no CUDA loaded, dlsym finds none, and otherwise behaves as it does without gpumem. */
#include "check.h"
#include <dlfcn.h>
#include <string.h>

int main(int count, char **arguments) {
  void *libm = dlopen("libm.so.6", RTLD_NOW);
  void *handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW), libm};
  const char *names[] = {"cuMemAlloc_v2", "cudaMalloc", "cuGetProcAddress", "cuNothing"};
  for (int handle = 0; handle < 4; handle++) {
    for (int name = 0; name < 4; name++) {
      CHECK(!dlsym(handles[handle], names[name]));
      const char *error = dlerror();
      CHECK(error && strstr(error, names[name]));
    }
  }
  CHECK(dlsym(libm, "cos") && !dlerror());
  CHECK(dlsym(RTLD_NEXT, "puts") == (void *)puts);

  /* A driver that was loaded privately stays private, and a near miss of a name is not wrapped. */
  Dl_info info;
  void *driver = dlopen(arguments[count - 1], RTLD_NOW | RTLD_LOCAL);
  CHECK(dlsym(driver, "cuMemAlloc_v2") && !dlerror());
  CHECK(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
  CHECK(dladdr(dlsym(driver, "cuMemAlloc"), &info) && strstr(info.dli_fname, "libcuda"));
  return 0;
}
