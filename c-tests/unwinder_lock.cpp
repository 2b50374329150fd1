// libgcc sorts registered frames at the first throw, and calls malloc while it holds its lock. A JIT
// compiler registers frames like this.
#include "check.h"
#include <dlfcn.h>
#include <link.h>
#include <stdexcept>

extern "C" void __register_frame(const void *);

static int register_own(dl_phdr_info *object, size_t, void *) {
  for (int at = 0; at < object->dlpi_phnum; at++) {
    if (object->dlpi_phdr[at].p_type != PT_GNU_EH_FRAME) continue;
    auto *field = reinterpret_cast<const char *>(object->dlpi_addr + object->dlpi_phdr[at].p_vaddr) + 4;
    __register_frame(field + *reinterpret_cast<const int *>(field));
  }
  return 1;
}

int main() {
  dl_iterate_phdr(register_own, nullptr);
  try {
    throw std::runtime_error("caught");
  } catch (const std::runtime_error &error) {
    puts(error.what());
  }
}
