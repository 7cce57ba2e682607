/* Preloaded into a server, it stands in for the disk under FAULTY_FOLDER. Files in FAULTY_CONTROL steer it:
 *
 *   full          a write stops half way, and then fails with ENOSPC
 *   sync-fails    syncs fail with EIO
 *   sync-lies     syncs return at once, and keep nothing
 *
 * Each other sync of a file takes a few milliseconds, and then adds "inode size path" to the file `synced` there.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *folder, *control;

__attribute__((constructor)) static void configure(void) {
    folder = getenv("FAULTY_FOLDER");
    control = getenv("FAULTY_CONTROL");
}

static int is_ours(int fd, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = folder ? readlink(link, path, PATH_MAX - 1) : -1;
    path[length < 0 ? 0 : length] = 0;
    return length > 0 && strncmp(path, folder, strlen(folder)) == 0;
}

static int is_set(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", control, name);
    return access(path, F_OK) == 0;
}

static int is_full(int fd) {
    char path[PATH_MAX];
    /* Each opening writes this file anew, which on a real disk takes the block that it has just given up. */
    int saved = errno, full = is_ours(fd, path) && !strstr(path, "rocksdict-config") && is_set("full");
    errno = full ? ENOSPC : saved;
    return full;
}

ssize_t write(int fd, const void *data, size_t size) {
    static __thread int was_short;
    if (is_full(fd)) {
        was_short = !was_short && size > 1;
        if (!was_short) return -1;
        size /= 2;
    }
    return syscall(SYS_write, fd, data, size);
}

static int sync_file(int fd, long call) {
    char path[PATH_MAX], journal[PATH_MAX];
    struct stat before;
    if (!is_ours(fd, path) || fstat(fd, &before)) return syscall(call, fd);
    if (is_set("sync-fails")) return errno = EIO, -1;
    if (!S_ISREG(before.st_mode) || is_set("sync-lies")) return 0;
    usleep(2000);
    snprintf(journal, sizeof journal, "%s/synced", control);
    int out = open(journal, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    dprintf(out, "%llu %lld %s\n", (unsigned long long)before.st_ino, (long long)before.st_size, path);
    return close(out);
}

int fsync(int fd) { return sync_file(fd, SYS_fsync); }

int fdatasync(int fd) { return sync_file(fd, SYS_fdatasync); }
