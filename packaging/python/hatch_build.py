"""Puts the program that WHEEL_BINARY names into the wheel, with the platform tag that it earns."""

import os
import re
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
# Rust supports no older one.
OLDEST_GLIBC_MINOR = 17
# A manylinux wheel may count on these being installed.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s)\.so\.\d|ld-linux-[\w-]+\.so\.\d")
# The versions of libgcc that every manylinux has.
OLD_LIBGCC = re.compile(r"GCC_(3\.|4\.[0-7]\.).*")


class CarryProgram(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if binary := os.environ.get("WHEEL_BINARY"):
            build_data["tag"] = f"py3-none-{platform_tag(binary)}"
            build_data["pure_python"] = False
            build_data["force_include"][binary] = "leveret/bin/leveret"


def platform_tag(binary: str) -> str:
    with open(binary, "rb") as file:
        try:
            elf = ELFFile(file)
        except ELFError as error:
            raise ValueError(f"{binary} is not a Linux program: {error}") from None
        machine = MACHINES.get(elf["e_machine"])
        is_linux = elf["e_ident"]["EI_OSABI"] in ("ELFOSABI_SYSV", "ELFOSABI_LINUX")
        if not (machine and is_linux and elf.elfclass == 64 and elf.little_endian):
            raise ValueError(f"{binary} is not for Linux on x86-64 or AArch64")
        if not any(elf.iter_segments("PT_INTERP")):
            return f"manylinux_2_{OLDEST_GLIBC_MINOR}_{machine}.musllinux_1_1_{machine}"
        minor = glibc_minor(elf)
        return f"manylinux_2_{minor}_{machine}" if minor else f"linux_{machine}"


def glibc_minor(elf: ELFFile) -> int | None:
    """The N of the oldest glibc 2.N that runs the program, or None if it needs more than that."""
    libraries = [
        vars(tag)["needed"]
        for segment in elf.iter_segments()
        if isinstance(segment, DynamicSegment)
        for tag in segment.iter_tags("DT_NEEDED")
    ]
    versions = [
        version.name
        for section in elf.iter_sections()
        if isinstance(section, GNUVerNeedSection)
        for _, of_library in section.iter_versions()
        for version in of_library
    ]
    found = [re.match(r"GLIBC_2\.(\d+)", it) for it in versions if not OLD_LIBGCC.fullmatch(it)]
    if not (found and all(found) and all(map(SYSTEM_LIBRARY.fullmatch, libraries))):
        return None
    return max(OLDEST_GLIBC_MINOR, *(int(it[1]) for it in found if it))
