// Built with NAME, this is a TensorFlow whose layouts gpumem has never met. Built without, it is a
// program that loads two of those side by side, and claims to be a Python from the future.
#include "check.h"
#include <dlfcn.h>
#include <stdexcept>

#ifdef NAME
extern "C" {
void *annotation() __asm__(
    "_ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv");
void *annotation() {
  static thread_local long words[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  return words;
}

void TFE_Execute(void *, void *, int *, void *) {
  CHECK(*static_cast<long *>(annotation()) == 1);
  free(keep(malloc(MIB)));
  throw std::runtime_error(NAME);
}

void run() { TFE_Execute(nullptr, nullptr, nullptr, nullptr); }
}
#else
extern "C" const char *Py_GetVersion() { return "3.99.0 (main)"; }
extern "C" int Py_IsInitialized() { return 1; }

int main(int count, char **libraries) {
  for (int index = 1; index < count; index++) {
    void *library = dlopen(libraries[index], RTLD_LAZY | RTLD_LOCAL);
    CHECK(library != nullptr && dlsym(RTLD_DEFAULT, "TFE_Execute") == nullptr);
    try {
      reinterpret_cast<void (*)()>(dlsym(library, "run"))();
    } catch (const std::runtime_error &error) {
      puts(error.what());
    }
  }
}
#endif
