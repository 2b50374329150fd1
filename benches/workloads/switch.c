/* Points every loaded object's references to gpumem's exports at what they hide, and back again.
   Switched off, the program calls glibc and TensorFlow directly, as it does with no preload. */
#include "../../c-tests/check.h"
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_OBJECTS 4096
#define MAX_SLOTS 16384

static struct { void **place, *targets[2]; } slots[MAX_SLOTS];
static struct dl_phdr_info objects[MAX_OBJECTS], *gpumem;
static int slot_count, object_count;

static int list(struct dl_phdr_info *object, size_t size, void *unused) {
  CHECK(object_count < MAX_OBJECTS && size >= sizeof *object && !unused);
  if (strstr(object->dlpi_name, "libgpumem")) gpumem = &objects[object_count];
  objects[object_count++] = *object;
  return 0;
}

static int is_gpumems(void *code) {
  for (int at = 0; at < gpumem->dlpi_phnum; at++) {
    const Elf64_Phdr *segment = &gpumem->dlpi_phdr[at];
    if (segment->p_flags & PF_X && (size_t)code - gpumem->dlpi_addr - segment->p_vaddr < segment->p_memsz) return 1;
  }
  return 0;
}

static void *hidden(const char *name) {
  for (int at = 0; at < object_count; at++) {
    void *library = dlopen(objects[at].dlpi_name, RTLD_LAZY | RTLD_NOLOAD);
    void *code = library ? dlsym(library, name) : NULL;
    if (code && !is_gpumems(code)) return code;
  }
  return NULL;
}

static void scan(const struct dl_phdr_info *object) {
  size_t tags[DT_NUM] = {0};
  for (int at = 0; at < object->dlpi_phnum; at++) {
    if (object->dlpi_phdr[at].p_type != PT_DYNAMIC) continue;
    for (Elf64_Dyn *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[at].p_vaddr); entry->d_tag; entry++)
      if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
  }
  size_t tables[2][2] = {{tags[DT_RELA], tags[DT_RELASZ]}, {tags[DT_JMPREL], tags[DT_PLTRELSZ]}};
  for (int table = 0; table < 2; table++) {
    for (size_t at = 0; at < tables[table][1] / sizeof(Elf64_Rela); at++) {
      const Elf64_Rela *entry = (Elf64_Rela *)tables[table][0] + at;
      void **place = (void **)(object->dlpi_addr + entry->r_offset);
      if (!ELF64_R_SYM(entry->r_info) || !is_gpumems(*place)) continue;
      const Elf64_Sym *symbol = (Elf64_Sym *)tags[DT_SYMTAB] + ELF64_R_SYM(entry->r_info);
      void *original = hidden((char *)tags[DT_STRTAB] + symbol->st_name);
      /* gpumem wraps what dlsym finds of CUDA, so those references stay. */
      if (!original) continue;
      CHECK(slot_count < MAX_SLOTS);
      CHECK(mprotect((void *)((size_t)place & -4096), 4096, PROT_READ | PROT_WRITE) == 0);
      slots[slot_count++] = (typeof(*slots)){place, {original, *place}};
    }
  }
}

/* Call it after the warm-up, when all that the work calls has been bound. */
void find_references(void) {
  dl_iterate_phdr(list, NULL);
  CHECK(gpumem);
  for (int at = 0; at < object_count; at++)
    if (&objects[at] != gpumem) scan(&objects[at]);
  CHECK(slot_count > 0);
}

void switch_to(int is_on) {
  for (int at = 0; at < slot_count; at++) *slots[at].place = slots[at].targets[is_on];
}
