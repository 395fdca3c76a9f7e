#include "channel.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#ifndef F_SEAL_EXEC
#define F_SEAL_EXEC 0x20
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* Out of the way of jobs that count on the lowest free descriptor, such as a closed stdin. */
#define FIRST_DESCRIPTOR 200

/* The job may close our descriptor and reuse its number, so each carries a mark of whose it is: the
 * file's position, which nothing else of ours moves. */
#define MARK 0x677075746170

static int control_file = -1, made_file = -1;

static bool is_ours(int file) { return file >= 0 && lseek(file, 0, SEEK_CUR) == MARK; }

static void close_ours(int *file) {
    if (is_ours(*file)) close(*file);
    *file = -1;
}

static int memory_file(const char *name) {
    int low = (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (low < 0) return -1;
    int file = fcntl(low, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
    if (file < 0) file = fcntl(low, F_DUPFD_CLOEXEC, 3);
    if (file >= 0 && fcntl(file, F_GET_SEALS) & ~F_SEAL_EXEC) { /* the job has just put a file of its own there */
        close(file);
        errno = EBUSY;
        return -1;
    }
    close(low);
    if (file >= 0) lseek(file, MARK, SEEK_SET);
    return file;
}

int channel_open(void) {
    /* Growing a file past this limit raises SIGXFSZ, and we may be on a thread of the job. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof *shared) return EFBIG;
    control_file = memory_file("gputap-control");
    if (control_file < 0) return errno;
    void *memory = NULL;
    /* Sealed, so that neither side can make the other fault by shrinking it. */
    if (ftruncate(control_file, sizeof *shared) == 0 &&
        fcntl(control_file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        memory = map_unlocked(sizeof *shared, MAP_SHARED, control_file);
    if (!memory) {
        int error = errno;
        close_ours(&control_file);
        return error;
    }
    shared = memory;
    shared->control.version = PROTOCOL_VERSION;
    shared->control.pid = (uint32_t)getpid();
    shared->control.created = timestamp();
    shared->control.magic = PROTOCOL_MAGIC;
    return 0;
}

void channel_drop(void) {
    /* Replaced, not unmapped: the fork may have come from a signal handler inside a callback. */
    if (shared)
        mmap(shared, sizeof *shared, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE,
             -1, 0);
    close_ours(&control_file);
    close_ours(&made_file);
}

void channel_empty(void) {
    madvise(shared->name_slots, sizeof *shared - offsetof(struct shared, name_slots), MADV_REMOVE);
    shared->control.names_used = 0;
}

static void prefault(void *memory, size_t size) {
    /* In pieces, because this holds off the job's own mmap calls. */
    const size_t piece = 1 << 20;
    for (size_t done = 0; done < size; done += piece) madvise((char *)memory + done, piece, MADV_POPULATE_WRITE);
}

void channel_prefault(uint32_t options) {
    prefault(shared->name_slots, sizeof shared->name_slots);
    if (options & OPTION_OPS) prefault(shared->ops, sizeof shared->ops);
}

bool channel_has_reader(bool if_unknown) {
    struct flock lock = {.l_type = F_WRLCK};
    return is_ours(control_file) && fcntl(control_file, F_OFD_GETLK, &lock) == 0 ? lock.l_type != F_UNLCK : if_unknown;
}

int channel_make_file(void) {
    close_ours(&made_file);
    return made_file = memory_file("gputap-library");
}

void channel_keep_file(void) { made_file = -1; }
