"""Check the weights file and map it. A loaded model is the address of that mapping."""

from nbpasses.kernels.emit.access import load_int, store
from nbpasses.kernels.emit.control import Variable, stack, when
from nbpasses.kernels.emit.values import Flag, Index, Int, integer, select
from nbpasses.program.export.records import INFO_BYTES, STAMP_BYTES, Status
from nbpasses.program.export.runtime.cpu import check_cpu
from nbpasses.program.export.runtime.language import (
    description,
    explain,
    leave,
    refuse,
    text,
)
from nbpasses.program.export.runtime.pages import MAP_FAILED
from nbpasses.program.libc import call_c

_PATH_MAX = 4096
_CLOSE_ON_EXEC, _NONBLOCKING = 0x80000, 0x800  # Opening a pipe would wait for a writer.
_SEEK_END, _READ_ONLY, _SHARED, _RANDOM_ACCESS = 2, 1, 1, 1


def load(given_path: Int, result: Int, error: Int) -> None:
    refuse(result.equals(0), error, Status.BAD_ARGUMENT, "the place for the model is NULL")
    store(integer(0), result)
    check_cpu(error)
    about, chosen = description(), Variable(given_path)
    with when(given_path.equals(0)):
        chosen.value = _beside_library(about.weights_name)
    path, size = chosen.value, about.weights_bytes
    file = call_c("open", path, _CLOSE_ON_EXEC | _NONBLOCKING)
    refuse(file < 0, error, Status.BAD_WEIGHTS, "cannot open %s: %s", path, _last_error())

    def give_up(condition: Flag, status: Status, message: str, *arguments: Index) -> None:
        with when(condition):
            explain(error, message, path, *arguments)
            call_c("close", file)
            leave(int(status))

    found = call_c("lseek", file, 0, _SEEK_END)
    foreign = "%s is not the weights file that was exported with this library"
    give_up((found >= STAMP_BYTES) & ~_has_stamp(file, 0), Status.BAD_WEIGHTS, foreign)
    cut = "%s has %ld bytes where %ld were exported: copy it again"
    give_up(~found.equals(size), Status.BAD_WEIGHTS, cut, found.at_least(0), size)
    damaged = "%s is damaged at its end: copy it again"
    give_up(~_has_stamp(file, size - STAMP_BYTES), Status.BAD_WEIGHTS, damaged)
    mapping = call_c("mmap", 0, size, _READ_ONLY, _SHARED, file, 0)
    give_up(mapping.equals(MAP_FAILED), Status.NO_MEMORY, "cannot map %s: %s", _last_error())
    call_c("close", file)
    call_c("madvise", mapping + about.paged_offset, size - about.paged_offset, _RANDOM_ACCESS)
    store(mapping, result)


def _last_error() -> Int:
    return call_c("strerror", load_int(call_c("__errno_location"), 0, 4))


def _beside_library(name: Int) -> Int:
    """`name` must lie in the library, which is found by it."""
    found, path = stack(32), stack(_PATH_MAX)
    call_c("dladdr", name, found)
    library = load_int(found)
    slash = call_c("strrchr", library, ord("/"))
    length = select(slash.equals(0), integer(0), slash + 1 - library)
    call_c("snprintf", path, _PATH_MAX, text("%.*s%s"), length, library, name)
    return path


def _has_stamp(file: Int, offset: Index) -> Flag:
    stamp = stack(STAMP_BYTES)
    is_whole = call_c("pread", file, stamp, STAMP_BYTES, offset).equals(STAMP_BYTES)
    return is_whole & call_c("memcmp", stamp, description().stamp, STAMP_BYTES).equals(0)


def unload(model: Int) -> None:
    with when(~model.equals(0)):
        call_c("munmap", model, description().weights_bytes)


def input_info(index: Int) -> Int:
    about = description()
    return select(index.within(about.input_count), index * INFO_BYTES + integer(about.infos), 0)


def output_info(index: Int) -> Int:
    about = description()
    info: Int = (index + about.input_count) * INFO_BYTES + about.infos
    return select(index.within(about.output_count), info, 0)
