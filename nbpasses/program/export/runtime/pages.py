"""Memory from the system. Addresses are reserved for the largest sizes, and cost nothing until a
run needs them: they do not even count against a limit on private memory.
"""

from nbpasses.kernels.emit.values import Flag, Index, Int, integer
from nbpasses.program.export.records import PAGE_BYTES
from nbpasses.program.libc import call_c

# Linux's numbers, which are the same on x86-64 and AArch64.
_NO_ACCESS, _READ_WRITE, _PRIVATE_ANONYMOUS = 0, 3, 0x22
_DONT_NEED, _NO_HUGE_PAGES = 4, 15
MAP_FAILED = -1


def whole_pages(nbytes: Index) -> Int:
    return integer(nbytes).divided_up(PAGE_BYTES) * PAGE_BYTES


def new_pages(nbytes: Index) -> Int:
    """Zeros, or `MAP_FAILED`."""
    return call_c("mmap", 0, whole_pages(nbytes), _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)


def reserve(nbytes: Index) -> Int:
    """Addresses, or `MAP_FAILED`."""
    return call_c("mmap", 0, whole_pages(nbytes), _NO_ACCESS, _PRIVATE_ANONYMOUS, -1, 0)


def commit(address: Int, nbytes: Index) -> Flag:
    """Turn reserved addresses into memory. False if there is no room."""
    return call_c("mprotect", address, whole_pages(nbytes), _READ_WRITE).equals(0)


def keep_small(address: Int, nbytes: Index) -> None:
    """A huge page would make 2 MiB of each cache resident."""
    call_c("madvise", address, nbytes, _NO_HUGE_PAGES)


def clear(address: Int, nbytes: Index) -> Flag:
    """Give the memory back, so that it reads as zeros. False if the host has locked it."""
    return call_c("madvise", address, nbytes, _DONT_NEED).equals(0)


def unmap(address: Int, nbytes: Index) -> None:
    call_c("munmap", address, whole_pages(nbytes))
