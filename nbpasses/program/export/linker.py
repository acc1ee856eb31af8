"""Link object files into a shared library, with the lld of the `ziglang` package."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbpasses.errors import FormatError, UnsupportedError
from nbpasses.program import native
from nbpasses.program.jit import compiling

# What LLVM's intrinsics become where the CPU has no instruction for them.
_MATHEMATICS = """
    acos asin atan atan2 ceil cos cosh exp exp2 floor fma fmax fmin fmod ldexp log log10 log2
    nearbyint pow rint round roundeven sin sincos sinh sqrt tan tanh trunc
"""
#: All that a library may call. It is linked against stand-ins that have only these names.
_C_LIBRARY = {
    "libc.so.6": """
        __errno_location bcmp close dladdr getauxval getpid lseek madvise memcmp memcpy memmove
        memset mmap mprotect munmap open pread pthread_attr_destroy pthread_attr_init
        pthread_attr_setstacksize pthread_create pthread_join pthread_sigmask sched_getaffinity
        sched_yield sem_init sem_post sem_trywait sem_wait sigfillset snprintf strerror
        strlen strrchr usleep
    """,
    "libm.so.6": " ".join(f"{name} {name}f" for name in _MATHEMATICS.split()),
}


def check_linker() -> None:
    if importlib.util.find_spec("ziglang") is None:
        raise UnsupportedError(
            "exporting needs a linker: install nbpasses with its `export` extra, "
            "or run `pip install ziglang`"
        )


def _stand_in(functions: str) -> bytes:
    lines = (f"define void @{name}() {{ ret void }}" for name in functions.split())
    with compiling():
        return native.object_code("\n".join(lines))


def link(path: Path, objects: Sequence[bytes], public: Mapping[str, str]) -> None:
    """`public` gives the symbol for each public name. The others are hidden from other exports."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, names = Path(temporary), [f"{number}.o" for number in range(len(objects))]
        for name, code in zip(names, objects, strict=True):
            (folder / name).write_bytes(code)
        for library, functions in _C_LIBRARY.items():
            (folder / "c.o").write_bytes(_stand_in(functions))
            _lld(folder, Path(library), "c.o")
        (folder / "public").write_text(f"{{ global: {'; '.join(public)}; local: *; }};")
        aliases = [f'--defsym={name}="{symbol}"' for name, symbol in public.items()]
        options = ["--version-script=public", "--no-undefined", "--as-needed", "-znow"]
        _lld(folder, path.absolute(), *options, *aliases, *names, *_C_LIBRARY)


def _lld(folder: Path, output: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "ziglang", "ld.lld", "-shared", f"--soname={output.name}"]
    done = subprocess.run(
        [*command, "-o", output, *arguments], cwd=folder, capture_output=True, check=False
    )
    if done.returncode:
        raise FormatError(f"the linker failed: {done.stderr.decode(errors='replace').strip()}")
