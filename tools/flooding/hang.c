// For LD_PRELOAD: a sync does not return while the file that HANG_WHILE names exists.

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int hang_and_call(long call, int descriptor) {
    const char *file = getenv("HANG_WHILE");
    while (file && access(file, F_OK) == 0) {
        usleep(20000);
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return hang_and_call(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return hang_and_call(SYS_fdatasync, descriptor); }
