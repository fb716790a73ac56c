"""The system calls that code may make. Every other one fails."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import signal

_ALLOWED = """
read write readv writev pread64 pwrite64 open openat creat close close_range lseek dup dup2 dup3 pipe pipe2
stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents64
getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 symlink symlinkat umask
chmod fchmod fchmodat utimensat truncate ftruncate fsync fdatasync fadvise64 sendfile
brk munmap mremap mprotect madvise futex set_robust_list rseq set_tid_address arch_prctl
rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
restart_syscall alarm setitimer getitimer pause nanosleep clock_nanosleep
clock_gettime clock_getres gettimeofday time times getrusage getrlimit sysinfo uname getrandom
getpid getppid gettid getpgrp getuid geteuid getgid getegid getgroups getcpu sched_getaffinity sched_yield
poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
recvfrom sendto getsockname getsockopt shutdown wait4 waitid exit exit_group
"""
_FCNTL = (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL)
_SIGNALS: tuple[int, ...] = (0, signal.SIGABRT, signal.SIGALRM, signal.SIGINT, signal.SIGSEGV, signal.SIGTERM)

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_MASKED_EQUAL = 7
_ALL_BITS = 2**64 - 1
_MAP_SHARED, _AF_UNIX, _CLONE_THREAD, _CLONE_NAMESPACES = 0x1, 1, 0x10000, 0x7E020000


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


class Filter:
    """Built once by the server with libseccomp, and loaded by each process that it forks."""

    def __init__(self, child_processes: bool) -> None:
        self._library = ctypes.CDLL("libseccomp.so.2")
        self._library.seccomp_init.restype = ctypes.c_void_p
        self._context = ctypes.c_void_p(self._library.seccomp_init(_ERRNO | errno.EPERM))
        for name in _ALLOWED.split():
            self._add(name, _ALLOW)
        self._add("mmap", _ALLOW, (3, _MAP_SHARED, 0))  # shared pages can outlive their address space
        self._add("prlimit64", _ALLOW, (2, _ALL_BITS, 0))  # to read limits, not to set them
        self._add("ioctl", _ALLOW, (1, 0xFFFFFF00, 0x5400))  # isatty, non-blocking, close-on-exec
        for command in _FCNTL:  # no locks or leases, which would reach other users of a shared file
            self._add("fcntl", _ALLOW, (1, 0xFFFFFFFF, command))
        for number in _SIGNALS + (signal.SIGKILL,) * child_processes:  # so that a SIGKILL is the system's
            self._add("kill", _ALLOW, (1, 0xFFFFFFFF, number))
            self._add("tgkill", _ALLOW, (2, 0xFFFFFFFF, number))
        self._add("socketpair", _ALLOW, (0, _ALL_BITS, _AF_UNIX))  # asyncio's loop needs one
        self._add("socket", _ERRNO | errno.ENETUNREACH)
        self._add("clone3", _ERRNO | errno.ENOSYS)  # its flags cannot be filtered; libc then uses clone
        if child_processes:
            self._add("clone", _ALLOW, (0, _CLONE_NAMESPACES, 0))
            for name in ("fork", "vfork", "execve"):
                self._add(name, _ALLOW)
        else:
            self._add("clone", _ALLOW, (0, _CLONE_NAMESPACES | _CLONE_THREAD, _CLONE_THREAD))
            self._add("clone", _ERRNO | errno.EAGAIN, (0, _CLONE_NAMESPACES | _CLONE_THREAD, 0))
            for name in ("fork", "vfork"):
                self._add(name, _ERRNO | errno.EAGAIN)

    def load(self) -> None:
        """Confine this process and all that it starts, for good."""
        _check(self._library.seccomp_load(self._context))

    def _add(self, name: str, action: int, only_if: tuple[int, int, int] | None = None) -> None:
        number = self._library.seccomp_syscall_resolve_name(name.encode())
        if number < 0:  # this architecture has no such call
            return
        test = only_if and ctypes.byref(_Comparison(only_if[0], _MASKED_EQUAL, *only_if[1:]))
        _check(self._library.seccomp_rule_add_array(self._context, action, number, bool(only_if), test))


def _check(status: int) -> None:
    if status:
        raise OSError(-status, f"libseccomp: {os.strerror(-status)}")
