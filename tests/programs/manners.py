"""Things that a program does without gpumem, in the way that argv[1] names."""

import ctypes
import fcntl
import os
import resource
import shutil
import sys
import time


def leave_room(mib):
    with open("/proc/self/statm") as statm:
        mapped = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (mib << 20), resource.RLIM_INFINITY))


def many_lines(count):
    return [compile("kept.append(bytearray(2**18))", f"line{at}.py", "exec") for at in range(count)]


def remove_folder():
    folder = os.getcwd()
    os.chdir("..")
    shutil.rmtree(folder)


def lock_script():
    """A failure is reported at once, with its source line."""
    with open(__file__) as script:
        fcntl.lockf(script, fcntl.LOCK_SH)
        try:
            bytearray(1 << 50)
        except MemoryError:
            pass
        with open(f"/proc/self/fdinfo/{script.fileno()}") as about:
            assert "POSIX" in about.read()


def one_thread():
    """The process is large enough to be trimmed."""
    kept = [bytearray(1 << 20) for _ in range(40)]
    for _ in range(3):
        while len(os.listdir("/proc/self/task")) < 2:
            kept.append(bytearray(1 << 20))
            time.sleep(0.01)
        clone_thread = 0x10000
        assert ctypes.CDLL(None).unshare(clone_thread) == 0


def short_of_memory():
    kept = []
    for line in many_lines(15_000):
        exec(line, {"kept": kept})
        kept.clear()
    leave_room(16)
    try:
        bytearray(1 << 30)
    except MemoryError:
        print("caught")


def cap_after_a_shortage():
    cuda, block, kept = ctypes.CDLL("libcudart.so"), ctypes.c_void_p(), []

    def take():
        return cuda.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(64 << 20)) == 0

    granted, lines = take(), many_lines(10_000)
    leave_room(16)
    for line in lines:
        try:
            exec(line, {"kept": kept})
        except MemoryError:
            kept.pop()
    kept.clear()
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    while granted < 60 and take():
        granted += 1
    print(64 * granted)


def delete_group_file(damage=lambda path: None):
    bytearray(1 << 20)
    with open("/proc/self/maps") as maps:
        path = next(line.split()[5] for line in maps if "/gpumem1-" in line)
    damage(path)
    os.unlink(path)
    for _ in range(20):
        time.sleep(0.01)
        bytearray(1 << 20)


def truncate_group_file():
    delete_group_file(lambda path: os.truncate(path, 0))


def many_workers():
    for number in range(150):
        if os.fork() == 0:
            _kept = [bytearray(1 << 20) for _ in range(50 if number == 149 else 1)]
            os._exit(0)
        os.wait()


globals()[sys.argv[1]]()
