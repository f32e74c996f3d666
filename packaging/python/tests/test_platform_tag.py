"""The wheel's tag, for small programs that are linked in each way."""

import platform
import runpy
import subprocess
from pathlib import Path

import pytest

MACHINE = platform.machine()

platform_tag = runpy.run_path(str(Path(__file__).parents[1] / "hatch_build.py"))["platform_tag"]


def link(output: Path, *flags: str) -> str:
    command = ["cc", "-o", str(output), "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=b"int main(void) { return 0; }", check=True)
    return str(output)


@pytest.mark.parametrize("flag", ["-static", "-static-pie"])
def test_static_program_runs_with_any_libc(tmp_path: Path, flag: str) -> None:
    tag = platform_tag(link(tmp_path / "program", flag))
    assert tag == f"manylinux_2_17_{MACHINE}.musllinux_1_1_{MACHINE}"


def test_dynamic_program_needs_the_glibc_of_its_symbols(tmp_path: Path) -> None:
    # The code that calls `main` has this version in every glibc since.
    assert platform_tag(link(tmp_path / "program")) == f"manylinux_2_34_{MACHINE}"


def test_other_library_promises_no_other_machine(tmp_path: Path) -> None:
    library = link(tmp_path / "libmine.so", "-shared")
    program = link(tmp_path / "program", "-Wl,--no-as-needed", library)
    assert platform_tag(program) == f"linux_{MACHINE}"


def test_script_is_refused() -> None:
    with pytest.raises(ValueError, match="not a Linux program"):
        platform_tag(__file__)
