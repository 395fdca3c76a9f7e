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

/* CUPTI tells a client nothing when another takes over, and hands the first one's buffers to the
 * newcomer, which crashes on them. So its ways in are pointed at hooks: in the linker's table of each
 * library that calls it, and in its own symbol table, for those that find it by dlsym. */

#define WAYS_IN(X)                            \
    X(cuptiSubscribe)                         \
    X(cuptiSubscribe_v2)                      \
    X(cuptiActivityRegisterCallbacks)         \
    X(cuptiActivityRegisterCallbacks_v2)      \
    X(cuptiActivityRegisterTimestampCallback) \
    X(cuptiActivityEnable)

static void (*before_rival)(void);

/* None has more than four arguments, and all are passed as words. */
#define DEFINE_HOOK(name)                                          \
    static int (*real_##name)(void *, void *, void *, void *);     \
    static int hooked_##name(void *a, void *b, void *c, void *d) { \
        before_rival();                                            \
        return real_##name(a, b, c, d);                            \
    }
WAYS_IN(DEFINE_HOOK)

#define LIST_HOOK(name) {#name, hooked_##name, &real_##name},
static const struct hook {
    const char *name;
    void *function;
    int (**real)(void *, void *, void *, void *);
} HOOKS[] = {WAYS_IN(LIST_HOOK)};

#ifdef __x86_64__
#define IS_FUNCTION_SLOT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_FUNCTION_SLOT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

struct module {
    uintptr_t base;
    const ElfW(Phdr) * headers;
    size_t header_count;
    const ElfW(Dyn) * dynamic;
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

/* The protection that the loader has left on a page. */
static int protection_of(const struct module *module, uintptr_t page, uintptr_t page_size) {
    int protection = PROT_READ;
    for (const ElfW(Phdr) *header = module->headers; header < module->headers + module->header_count; header++) {
        uintptr_t start = (module->base + header->p_vaddr) & -page_size;
        uintptr_t end = module->base + header->p_vaddr + header->p_memsz;
        if (header->p_type == PT_GNU_RELRO && page >= start && page < (end & -page_size)) return PROT_READ;
        if (header->p_type == PT_LOAD && page >= start && page < end)
            protection |= (header->p_flags & PF_W ? PROT_WRITE : 0) | (header->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

static void set_word(const struct module *module, uintptr_t address, uintptr_t value) {
    uintptr_t page_size = (uintptr_t)getpagesize(), page = address & -page_size;
    int protection = protection_of(module, page, page_size);
    if (*(uintptr_t *)address == value || mprotect((void *)page, page_size, protection | PROT_WRITE) != 0) return;
    __atomic_store_n((uintptr_t *)address, value, __ATOMIC_RELEASE);
    mprotect((void *)page, page_size, protection);
}

static void hook_relocations(const struct module *module, ElfW(Sxword) table, ElfW(Sxword) size, size_t first) {
    const ElfW(Rela) *relocations = dynamic_address(module, table);
    const ElfW(Sym) *symbols = dynamic_address(module, DT_SYMTAB);
    const char *strings = dynamic_address(module, DT_STRTAB);
    size_t count = relocations ? dynamic_value(module->dynamic, size) / sizeof *relocations : 0;
    for (size_t at = first; at < count; at++) {
        if (!IS_FUNCTION_SLOT(ELF64_R_TYPE(relocations[at].r_info))) continue;
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[at].r_info)];
        for (const struct hook *hook = HOOKS; symbol->st_shndx == SHN_UNDEF && hook < HOOKS + COUNT(HOOKS); hook++)
            if (*hook->real && strcmp(strings + symbol->st_name, hook->name) == 0)
                set_word(module, module->base + relocations[at].r_offset, (uintptr_t)hook->function);
    }
}

static void hook_symbols(const struct module *module) {
    for (const struct hook *hook = HOOKS; hook < HOOKS + COUNT(HOOKS); hook++) {
        Dl_info found;
        const ElfW(Sym) *symbol = NULL;
        if (*hook->real || !(*hook->real = dlsym(cupti.library, hook->name))) continue;
        if (dladdr1(*hook->real, &found, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
            strcmp(found.dli_sname, hook->name) == 0)
            set_word(module, (uintptr_t)&symbol->st_value, (uintptr_t)hook->function - module->base);
    }
}

static const char *name_of(const struct module *module, ElfW(Xword) offset) {
    return (const char *)dynamic_address(module, DT_STRTAB) + offset;
}

static bool needs(const struct module *module, const char *library) {
    for (const ElfW(Dyn) *entry = module->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && strcmp(name_of(module, entry->d_un.d_val), library) == 0) return true;
    return false;
}

static struct module describe(const struct dl_phdr_info *library) {
    struct module module = {library->dlpi_addr, library->dlpi_phdr, library->dlpi_phnum, NULL};
    for (const ElfW(Phdr) *header = module.headers; header < module.headers + module.header_count; header++)
        if (header->p_type == PT_DYNAMIC) module.dynamic = (const void *)(module.base + header->p_vaddr);
    return module;
}

#define MOST_CLIENTS 16

struct survey {
    struct module cupti;
    const char *cupti_name; /* as its clients ask for it */
    size_t count;
    struct module clients[MOST_CLIENTS];
    char paths[MOST_CLIENTS][1024];
};

static int find_cupti(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct survey *survey = data;
    if (library->dlpi_addr != survey->cupti.base) return 0;
    survey->cupti = describe(library);
    survey->cupti_name = name_of(&survey->cupti, dynamic_value(survey->cupti.dynamic, DT_SONAME));
    return 1;
}

static int find_clients(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct survey *survey = data;
    struct module module = describe(library);
    if (needs(&module, survey->cupti_name) && strlen(library->dlpi_name) < sizeof survey->paths[0]) {
        strcpy(survey->paths[survey->count], library->dlpi_name);
        survey->clients[survey->count++] = module;
    }
    return survey->count == MOST_CLIENTS;
}

enum cupti_clients watch_for_rivals(void (*yield)(void)) {
    static struct survey survey;
    Dl_info found;
    before_rival = yield;
    if (!dladdr(cupti.enable, &found)) return CLIENTS_HIDDEN;
    survey = (struct survey){.cupti.base = (uintptr_t)found.dli_fbase};
    if (!dl_iterate_phdr(find_cupti, &survey) || strncmp(survey.cupti_name, "libcupti", 8) != 0) return CLIENTS_HIDDEN;
    hook_symbols(&survey.cupti);
    dl_iterate_phdr(find_clients, &survey);
    for (size_t index = 0; index < survey.count; index++) {
        const struct module *client = &survey.clients[index];
        /* Opening it waits until the loader has done with it, and keeps it loaded. */
        const char *path = survey.paths[index][0] ? survey.paths[index] : NULL;
        const struct link_map *map = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
        if (!map || map->l_ld != client->dynamic) continue;
        hook_relocations(client, DT_JMPREL, DT_PLTRELSZ, 0);
        hook_relocations(client, DT_RELA, DT_RELASZ, dynamic_value(client->dynamic, DT_RELACOUNT));
    }
    return survey.count ? CLIENTS_LINKED : CLIENTS_NONE;
}
