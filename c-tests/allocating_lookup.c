/* A preload whose dlvsym allocates, as dlsym does in older glibc. gpumem calls it while it is still
   looking for malloc. */
#include "check.h"
#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <string.h>

static char *early;

/* The real one cannot be asked for through dlsym, which would come back here. */
static int find_dlsym(struct dl_phdr_info *object, size_t size, void *result) {
  const ElfW(Sym) *symbols = NULL;
  const char *names = NULL;
  if (!size || !(strstr(object->dlpi_name, "/libc.so") || strstr(object->dlpi_name, "/libdl.so"))) return 0;
  for (int at = 0; at < object->dlpi_phnum; at++) {
    if (object->dlpi_phdr[at].p_type != PT_DYNAMIC) continue;
    for (ElfW(Dyn) *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[at].p_vaddr); entry->d_tag; entry++) {
      if (entry->d_tag == DT_SYMTAB) symbols = (void *)entry->d_un.d_ptr;
      if (entry->d_tag == DT_STRTAB) names = (void *)entry->d_un.d_ptr;
    }
  }
  for (; (const char *)symbols < names; symbols++)
    if (symbols->st_value && !strcmp(names + symbols->st_name, "dlsym")) return *(void **)result = (void *)(object->dlpi_addr + symbols->st_value), 1;
  return 0;
}

void *dlvsym(void *handle, const char *name, const char *version) {
  void *found = NULL;
  CHECK(handle == RTLD_NEXT && *version && !strcmp(name, "dlsym"));
  free(keep(malloc(40)));
  CHECK(early = calloc(1, 32));
  strcpy(early, "kept");
  dl_iterate_phdr(find_dlsym, &found);
  return found;
}

__attribute__((destructor)) static void grow_and_free(void) {
  CHECK(early && (early = realloc(early, MIB)));
  puts(early);
  free(early);
}
