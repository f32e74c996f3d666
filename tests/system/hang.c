/* Preloaded, it makes syncs and reads hang for ever once the file $HANG_IF_EXISTS is there. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void hang_if_asked(void) {
    if (access(getenv("HANG_IF_EXISTS"), F_OK) != 0) return;
    fputs("a disk request hangs\n", stderr);
    for (;;) pause();
}

int fdatasync(int fd) {
    hang_if_asked();
    return syscall(SYS_fdatasync, fd);
}

ssize_t pread64(int fd, void *buffer, size_t count, off64_t offset) {
    hang_if_asked();
    return syscall(SYS_pread64, fd, buffer, count, offset);
}
