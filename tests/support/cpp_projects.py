"""Builds C++ projects against the installed library, in the current directory."""

import re
import shutil
from pathlib import Path

from support.command import PROGRAM, output_of

SNIPPET_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(snippet CXX)
find_package(tensorgraft REQUIRED)
add_executable(snippet snippet.cpp)
target_link_libraries(snippet PRIVATE tensorgraft::tensorgraft)
"""


def build_project(source):
    """The programs are then in `build`."""
    prefix = Path("prefix").absolute()
    output_of("cmake", "--install", Path(PROGRAM).parent, "--prefix", prefix)
    output_of("cmake", source, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", "-GNinja")
    output_of("cmake", "--build", "build")
    shutil.rmtree(prefix)


def run_snippet(text):
    """The snippet is some includes, and then the body of a function."""
    includes = "".join(re.findall(r"^#include .*\n", text, re.M))
    Path("snippet.cpp").write_text(f"{includes}int main() {{\n{text.removeprefix(includes)}}}\n")
    Path("CMakeLists.txt").write_text(SNIPPET_PROJECT)
    build_project(".")
    output_of("build/snippet")
