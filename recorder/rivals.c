#include "rivals.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "cupti_library.h"
#include "torch_abi.h"

enum kineto_state kineto_state(void) {
    static struct kineto_api *(*get_api)(void);
    static void *torch;
    if (!torch && (torch = loaded_library(TORCH_LIBRARY))) get_api = dlsym(torch, KINETO_API);
    const struct kineto_methods **profiler = get_api ? get_api()->profiler : NULL;
    if (!profiler) return KINETO_UNUSED;
    /* The type's name, by the C++ ABI: the word before the methods points to it. */
    const char *const *type = ((const char *const *const *)(const void *)*profiler)[-1];
    if (!type || strcmp(type[1], KINETO_PROFILER_TYPE) != 0) return KINETO_ACTIVE;
    return (*profiler)->is_initialized(profiler) && (*profiler)->is_active(profiler) ? KINETO_ACTIVE : KINETO_IDLE;
}

/* CUPTI tells a client nothing when another takes over, and would hand our buffers to the newcomer.
 * So the linker's table of each library that calls CUPTI is pointed at these. */

static void (*before_rival)(void);

static int hooked_subscribe(void **subscriber, api_callback *callback, void *data) {
    before_rival();
    return cupti.subscribe(subscriber, callback, data);
}

static int hooked_set_buffer_callbacks(buffer_request *request, buffer_return *done) {
    before_rival();
    return cupti.set_buffer_callbacks(request, done);
}

static int hooked_set_clock(uint64_t (*clock)(void)) {
    before_rival();
    return cupti.set_clock(clock);
}

static int hooked_enable(int kind) {
    before_rival();
    return cupti.enable(kind);
}

static const struct hook {
    const char *name;
    void *function;
} HOOKS[] = {
    {"cuptiSubscribe", hooked_subscribe},
    {"cuptiActivityRegisterCallbacks", hooked_set_buffer_callbacks},
    {"cuptiActivityRegisterTimestampCallback", hooked_set_clock},
    {"cuptiActivityEnable", hooked_enable},
};

#ifdef __x86_64__
#define IS_FUNCTION_SLOT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_FUNCTION_SLOT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

struct module {
    uintptr_t base, read_only_start, read_only_end;
    const ElfW(Dyn) * dynamic;
    const char *cupti_name; /* as its clients ask for it */
    bool hooked;
};

static uintptr_t dynamic_value(const ElfW(Dyn) * entry, ElfW(Sxword) tag) {
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

static const void *dynamic_address(const struct module *module, ElfW(Sxword) tag) {
    uintptr_t value = dynamic_value(module->dynamic, tag);
    /* The loader relocates these in place, except where it cannot write, as in the vDSO. */
    return (const void *)(value && value < module->base ? module->base + value : value);
}

static void set_slot(struct module *module, void **slot, void *function) {
    uintptr_t page_size = (uintptr_t)getpagesize(), page = (uintptr_t)slot & -page_size;
    bool read_only = page >= (module->read_only_start & -page_size) && page < (module->read_only_end & -page_size);
    if (*slot != function) {
        if (read_only && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0) return;
        __atomic_store_n(slot, function, __ATOMIC_RELEASE);
        if (read_only) mprotect((void *)page, page_size, PROT_READ);
    }
    module->hooked = true;
}

static void hook_relocations(struct module *module, ElfW(Sxword) table, ElfW(Sxword) size, size_t first) {
    const ElfW(Rela) *relocations = dynamic_address(module, table);
    const ElfW(Sym) *symbols = dynamic_address(module, DT_SYMTAB);
    const char *strings = dynamic_address(module, DT_STRTAB);
    size_t count = relocations ? dynamic_value(module->dynamic, size) / sizeof *relocations : 0;
    for (size_t at = first; at < count; at++) {
        if (!IS_FUNCTION_SLOT(ELF64_R_TYPE(relocations[at].r_info))) continue;
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[at].r_info)];
        for (size_t index = 0; symbol->st_shndx == SHN_UNDEF && index < COUNT(HOOKS); index++)
            if (strcmp(strings + symbol->st_name, HOOKS[index].name) == 0)
                set_slot(module, (void **)(module->base + relocations[at].r_offset), HOOKS[index].function);
    }
}

static bool links_cupti(const struct module *module) {
    const char *strings = dynamic_address(module, DT_STRTAB);
    for (const ElfW(Dyn) *entry = module->dynamic; strings && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && strcmp(strings + entry->d_un.d_val, module->cupti_name) == 0) return true;
    return false;
}

static struct module describe(const struct dl_phdr_info *library) {
    struct module module = {.base = library->dlpi_addr};
    for (const ElfW(Phdr) *header = library->dlpi_phdr; header < library->dlpi_phdr + library->dlpi_phnum; header++) {
        if (header->p_type == PT_DYNAMIC) module.dynamic = (const void *)(module.base + header->p_vaddr);
        if (header->p_type == PT_GNU_RELRO) {
            module.read_only_start = module.base + header->p_vaddr;
            module.read_only_end = module.read_only_start + header->p_memsz;
        }
    }
    return module;
}

#define MOST_CLIENTS 16

struct survey {
    uintptr_t cupti_base;
    const char *cupti_name;
    size_t count;
    struct module clients[MOST_CLIENTS];
    char paths[MOST_CLIENTS][1024];
};

static int find_cupti_name(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct survey *survey = data;
    struct module module = describe(library);
    if (module.base != survey->cupti_base || !module.dynamic) return 0;
    survey->cupti_name = (const char *)dynamic_address(&module, DT_STRTAB) + dynamic_value(module.dynamic, DT_SONAME);
    return 1;
}

static int find_clients(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct survey *survey = data;
    struct module module = describe(library);
    module.cupti_name = survey->cupti_name;
    if (module.dynamic && links_cupti(&module) && strlen(library->dlpi_name) < sizeof survey->paths[0]) {
        strcpy(survey->paths[survey->count], library->dlpi_name);
        survey->clients[survey->count++] = module;
    }
    return survey->count == MOST_CLIENTS;
}

bool watch_for_rivals(void (*yield)(void)) {
    static struct survey survey;
    Dl_info found;
    before_rival = yield;
    if (!dladdr(cupti.enable, &found)) return false;
    survey = (struct survey){.cupti_base = (uintptr_t)found.dli_fbase};
    if (dl_iterate_phdr(find_cupti_name, &survey)) dl_iterate_phdr(find_clients, &survey);
    bool hooked = false;
    for (size_t index = 0; index < survey.count; index++) {
        struct module *client = &survey.clients[index];
        /* Opening it waits until the loader has done with it, and keeps it loaded. */
        const struct link_map *map = dlopen(survey.paths[index][0] ? survey.paths[index] : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (!map || map->l_ld != client->dynamic) continue;
        hook_relocations(client, DT_JMPREL, DT_PLTRELSZ, 0);
        hook_relocations(client, DT_RELA, DT_RELASZ, dynamic_value(client->dynamic, DT_RELACOUNT));
        hooked |= client->hooked;
    }
    return hooked;
}
