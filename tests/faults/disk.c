/* Preloaded into a server, this stands between SQLite and the disk.
 *
 * It records every change to a file whose name starts with FAULT_PREFIX in the file FAULT_TRACE,
 * from which disk.py works out what a power cut would leave. It fails each fsync while the file
 * FAULT_SWITCH exists. After die_after(n), it kills the process at the nth change from then.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum kind { WRITE, TRUNCATE, SYNC, FAILED_SYNC, UNLINK };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int trace = -1;
static long left;

void die_after(long changes) { left = changes; }

/* The rest of a name after the prefix, or NULL. Shared memory is rebuilt after any crash. */
static const char *suffix(const char *path) {
    const char *prefix = getenv("FAULT_PREFIX");
    size_t length = strlen(prefix);
    return strncmp(path, prefix, length) || strstr(path + length, "-shm") ? NULL : path + length;
}

static const char *suffix_of(int descriptor, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return suffix(path);
}

static void record(const char *name, enum kind kind, int64_t at, const void *data, size_t size) {
    if (!name) return;
    pthread_mutex_lock(&mutex);
    if (trace < 0) trace = open(getenv("FAULT_TRACE"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    int64_t head[] = {kind, at, strlen(name), size};
    struct iovec parts[] = {{head, sizeof head}, {(void *)name, head[2]}, {(void *)data, size}};
    if (writev(trace, parts, 3) < 0) abort();
    if (left && !--left) raise(SIGKILL);
    pthread_mutex_unlock(&mutex);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t at) {
    char path[PATH_MAX];
    ssize_t written = REAL(pwrite64)(descriptor, data, size, at);
    if (written > 0) record(suffix_of(descriptor, path), WRITE, at, data, written);
    return written;
}

int ftruncate64(int descriptor, off64_t size) {
    char path[PATH_MAX];
    int result = REAL(ftruncate64)(descriptor, size);
    if (!result) record(suffix_of(descriptor, path), TRUNCATE, size, NULL, 0);
    return result;
}

int unlink(const char *path) {
    int result = REAL(unlink)(path);
    if (!result) record(suffix(path), UNLINK, 0, NULL, 0);
    return result;
}

int fsync(int descriptor) {
    char path[PATH_MAX];
    const char *name = suffix_of(descriptor, path);
    if (name && !access(getenv("FAULT_SWITCH"), F_OK)) {
        record(name, FAILED_SYNC, 0, NULL, 0);
        errno = EIO;
        return -1;
    }
    int result = REAL(fsync)(descriptor);
    if (!result) record(name, SYNC, 0, NULL, 0);
    return result;
}

int fdatasync(int descriptor) { return fsync(descriptor); }
